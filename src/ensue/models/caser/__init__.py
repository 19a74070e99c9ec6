"""Caser: convolutional sequence embedding."""

from ensue.models.caser.model import Caser
from ensue.models.caser.settings import CaserSettings

__all__ = ["Caser", "CaserSettings"]
