"""Plain counts."""

import torch
from torch import Tensor

from ensue.data.past import Past
from ensue.models.base import Model


class Popular(Model):
    """Scores an item by its number of events before the request."""

    name = "popular"
    log_scores = False
    personalises = relates_items = False

    def score_all(self, past: Past, eligible: Tensor) -> Tensor:
        return torch.from_numpy(past.activity().count())
