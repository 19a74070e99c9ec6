"""Whoever was active last."""

import torch
from torch import Tensor

from ensue.data.clock import SECOND
from ensue.data.past import Past
from ensue.models.base import Model


class Recency(Model):
    """Scores a candidate by 1 / (1 + the seconds since its latest event): a strong baseline in two-sided markets."""

    name = "recency"
    log_scores = False
    personalises = relates_items = False

    def score_all(self, past: Past, eligible: Tensor) -> Tensor:
        return torch.from_numpy(1 / (1 + past.activity().since_latest() / SECOND))
