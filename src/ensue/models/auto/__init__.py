"""The default model: a blend of `tempo`, `transitions`, trends and repeats."""

from ensue.models.auto.blend import Auto, AutoSettings

__all__ = ["Auto", "AutoSettings"]
