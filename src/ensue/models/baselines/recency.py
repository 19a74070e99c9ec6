"""Whoever was active last."""

import torch
from torch import Tensor

from ensue.data.clock import SECOND
from ensue.data.past import Past
from ensue.features.activity import LatestActivity
from ensue.features.facts import Fact, Facts
from ensue.models.base import Model


class Recency(Model):
    """Scores a candidate by 1 / (1 + the seconds since its latest event): a strong baseline in two-sided markets."""

    name = "recency"
    log_scores = False
    personalises = relates_items = False

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return LatestActivity.reason(facts, item)

    def score_all(self, past: Past) -> Tensor:
        return torch.from_numpy(1 / (1 + past.activity().since_latest() / SECOND))
