"""TGSRec: attention over a continuous-time graph of users and items."""

from ensue.models.papers.tgsrec.model import TGSRec

__all__ = ["TGSRec"]
