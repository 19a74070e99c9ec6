"""ReSeq: reciprocal sequential recommendation."""

from ensue.models.reseq.model import ReSeq

__all__ = ["ReSeq"]
