"""The model file: one safetensors file of arrays, with JSON metadata. Loading it runs no code."""

from ensue.storage.model_file.artifact import Artifact, Update
from ensue.storage.model_file.files import FORMAT_VERSION, DamagedModel, Stamp, exists, load, save, stamp_of

__all__ = ["FORMAT_VERSION", "Artifact", "DamagedModel", "Stamp", "Update", "exists", "load", "save", "stamp_of"]
