"""The ranker: a small network that turns features into one score, and learns from any labelled candidates."""

from ensue.models.ranker.examples import DISCOUNTS, Examples
from ensue.models.ranker.learning import learn
from ensue.models.ranker.network import Inputs, Ranker
from ensue.models.ranker.replies import ReplyRanker

__all__ = ["DISCOUNTS", "Examples", "Inputs", "Ranker", "ReplyRanker", "learn"]
