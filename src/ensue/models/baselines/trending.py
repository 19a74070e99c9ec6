"""Time-decayed counts."""

import torch
from pydantic import Field
from torch import Tensor

from ensue.data.clock import DAY
from ensue.data.past import Past
from ensue.features.activity import Trend
from ensue.features.facts import Fact, Facts
from ensue.models.base import Model
from ensue.models.settings import Settings


class TrendingSettings(Settings):
    half_life_days: float = Field(7.0, ge=1e-6)

    space = {"half_life_days": (0.01, 0.04, 0.25, 1.0, 3.0, 7.0, 30.0, 120.0, 1000.0)}


class Trending(Model):
    """Scores an item by its events before the request, each weighing half as much for every half-life of its age."""

    name = "trending"
    log_scores = False
    personalises = relates_items = False
    settings_type = TrendingSettings

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return Trend.reason(facts, item)

    def score_all(self, past: Past) -> Tensor:
        return torch.from_numpy(past.activity().decayed(self.settings.half_life_days * DAY))
