"""More of the same: the baseline to beat wherever people come back for what they have had."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ensue.data.clock import DAY
from ensue.data.past import Past
from ensue.features.facts import Fact, Facts
from ensue.features.history import Repeats
from ensue.models.base import Model
from ensue.models.settings import Settings

_BELOW_OWN = 60.0  # puts every other item below the faintest of a user's own
_FAINTEST = 50  # halvings
_TIE_BREAK = 1e-3


class RepeatSettings(Settings):
    half_life_days: float = Field(60.0, ge=1e-6)  # of the user's own events
    trend_half_life_days: float = Field(7.0, ge=1e-6)

    space = {"half_life_days": (0.01, 0.25, 3.0, 14.0, 60.0, 180.0, 1000.0), "trend_half_life_days": (0.25, 7.0, 120.0)}


class Repeat(Model):
    """Scores an item by the log of the user's own decayed count of it. Trends break ties and fill up the list."""

    name = "repeat"
    settings_type = RepeatSettings
    relates_items = False

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return Repeats.reason(facts, item)

    def score_all(self, past: Past) -> Tensor:
        trend = past.activity().decayed(self.settings.trend_half_life_days * DAY)
        scores = torch.from_numpy(trend).add_(0.01).log_().sub_(_BELOW_OWN).numpy()

        history = past.history()
        history = history.where(history.items >= 0)
        halvings = (history.last_times - history.times) / (self.settings.half_life_days * DAY)
        cells, cell_of_event = np.unique(history.rows * past.n_items + history.items, return_inverse=True)
        counts = np.bincount(cell_of_event, 0.5 ** np.minimum(halvings, _FAINTEST))
        own = np.divmod(cells, past.n_items)
        scores[own] = np.log(counts) + _TIE_BREAK * (scores[own] + _BELOW_OWN)
        return torch.from_numpy(scores)
