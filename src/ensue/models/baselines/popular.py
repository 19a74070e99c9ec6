"""Plain counts."""

import torch
from torch import Tensor

from ensue.data.past import Past
from ensue.features.activity import Popularity
from ensue.features.facts import Fact, Facts
from ensue.models.base import Model


class Popular(Model):
    """Scores an item by its number of events before the request."""

    name = "popular"
    log_scores = False
    personalises = relates_items = False

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return Popularity.reason(facts, item)

    def score_all(self, past: Past) -> Tensor:
        return torch.from_numpy(past.activity().count())
