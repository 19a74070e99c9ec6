"""STAM: order-aware neighbour aggregation with linear propagation."""

from ensue.models.stam.model import Stam
from ensue.models.stam.settings import StamSettings

__all__ = ["Stam", "StamSettings"]
