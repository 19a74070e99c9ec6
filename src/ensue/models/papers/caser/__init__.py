"""Caser: convolutional sequence embedding."""

from ensue.models.papers.caser.model import Caser
from ensue.models.papers.caser.settings import CaserSettings

__all__ = ["Caser", "CaserSettings"]
