"""STAM: order-aware neighbour aggregation with linear propagation."""

from ensue.models.papers.stam.model import Stam
from ensue.models.papers.stam.settings import StamSettings

__all__ = ["Stam", "StamSettings"]
