"""ReSeq: reciprocal sequential recommendation."""

from ensue.models.papers.reseq.model import ReSeq

__all__ = ["ReSeq"]
