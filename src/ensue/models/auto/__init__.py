"""The default model: a blend of `tempo`, `transitions`, trends, repeats and the catalogue."""

from ensue.models.auto.model import Auto
from ensue.models.auto.settings import AutoSettings

__all__ = ["Auto", "AutoSettings"]
