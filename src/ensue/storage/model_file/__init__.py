"""The model file: one safetensors file of arrays, with JSON metadata. Loading it runs no code."""

from ensue.storage.model_file.files import FORMAT_VERSION, Stamp, load, save, stamp_of
from ensue.storage.model_file.saved import Saved, Update

__all__ = ["FORMAT_VERSION", "Saved", "Stamp", "Update", "load", "save", "stamp_of"]
