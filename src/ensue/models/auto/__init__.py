"""The default model: retrievers, features and a ranker over `tempo`, `transitions`, trends and the catalogue."""

from ensue.models.auto.model import Auto
from ensue.models.auto.settings import AutoSettings

__all__ = ["Auto", "AutoSettings"]
