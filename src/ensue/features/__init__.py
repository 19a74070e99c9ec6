"""From a catalogue's columns to the vectors and groups that models read."""

from ensue.features.choice import default_features
from ensue.features.encoding import with_features
from ensue.features.merging import merged

__all__ = ["default_features", "merged", "with_features"]
