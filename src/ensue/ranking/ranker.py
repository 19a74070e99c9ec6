"""The former name of `scorer`, until its last callers have moved."""

from ensue.ranking.scorer import Lists
from ensue.ranking.scorer import Scorer as Ranker

__all__ = ["Lists", "Ranker"]
