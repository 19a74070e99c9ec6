"""Features from what was shown. A ranker gets them when it first has impressions to learn from."""

import numpy as np
import torch
from torch import Tensor

from ensue.data.clock import DAY, HOUR, LATEST
from ensue.data.tally import ALL_SHOWN, CLICKED, HALF_LIVES, LOG_POSITIONS, POSITION_HALF_LIFE, SHOWN, Counts
from ensue.features.base import CandidateBatch, Feature
from ensue.features.facts import OFTEN, Fact, Facts
from ensue.features.matches import PAIR_COLUMNS, Matches, log_seconds
from ensue.retrieval.base import Setup

WITH_IMPRESSIONS = "with impressions"
_PRIOR_CLICKS = 2  # with which a rate leans on that of the next longer time
_LATELY = list(HALF_LIVES).index("6h")


def _counts(batch: CandidateBatch) -> Counts:
    return batch.past.shown_counts(batch.items)


def _counts_of(facts: Facts, item: int) -> tuple[np.ndarray, int]:
    counts = facts.past.shown_counts(np.array([[item]]))
    return counts.amounts[0, 0], int(counts.first[0, 0])


class ClickRate(Feature):
    name = "click rate"
    columns = (*HALF_LIVES, "mean log position")
    rankers = (WITH_IMPRESSIONS,)
    usual: Tensor  # the click rate of all the impressions that it first learned from

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.register_buffer("usual", torch.tensor(0.05))

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        amounts = _counts(batch).amounts
        shown = amounts[..., SHOWN]
        clicked = amounts[..., CLICKED] + np.float32(_PRIOR_CLICKS)
        rate = self.usual.numpy()
        for place in reversed(range(len(HALF_LIVES))):
            rate = np.divide(clicked[..., place], shown[..., place] + _PRIOR_CLICKS / rate, out=out[:, place])
        rates = out[:, : len(HALF_LIVES)]
        np.log(rates, out=rates)
        out[:, -1] = amounts[..., LOG_POSITIONS] / (shown[..., POSITION_HALF_LIFE] + 1)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        amounts, _ = _counts_of(facts, item)
        rates = amounts[CLICKED] / np.maximum(amounts[SHOWN], 1e-9)
        is_high = (amounts[CLICKED] > OFTEN - 0.5) & (rates > float(self.usual)) & (rates <= 1)
        if is_high[-1]:
            share = float(f"{rates[-1]:.2g}")
            return Fact(
                "click_rate", "clicked in {value:g}% of its impressions", figure=share, value=round(100 * share, 6)
            )
        if is_high[_LATELY]:
            return Fact("recent_click_rate", "often clicked lately", figure=float(f"{rates[_LATELY]:.2g}"))
        return None


class Exposure(Feature):
    name = "exposure"
    columns = (*HALF_LIVES, "age on show", "never shown")
    rankers = (WITH_IMPRESSIONS,)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        counts = _counts(batch)
        np.log(counts.amounts[..., SHOWN].transpose(0, 2, 1) + 0.5, out=out[:, : len(HALF_LIVES)])
        out[:, -2] = log_seconds(batch.past.shown_time[:, None] - counts.first)
        out[:, -1] = counts.first == LATEST

    def reason(self, facts: Facts, item: int) -> Fact | None:
        """An item is new only beside a record of impressions that is longer."""
        amounts, first = _counts_of(facts, item)
        age = int(facts.past.shown_time[0]) - first
        if not amounts[ALL_SHOWN] or age >= DAY:
            return None
        if first - min(int(layer.tally.first.min()) for layer in facts.past.timeline.shown) <= age:
            return None
        return Fact("new_on_show", "newly on show", figure=age // 10**9)


class Fatigue(Feature):
    """The query user's own impressions of the candidate."""

    name = "fatigue"
    columns = (*PAIR_COLUMNS, "1h", "1d")
    rankers = (WITH_IMPRESSIONS,)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        seen = batch.past.impressions()
        if batch.requests.with_time:
            now = batch.past.shown_time
        else:
            now = batch.requests.last_times.copy()
            np.maximum.at(now, seen.rows, seen.times)
        matches = Matches(seen, batch.items, now)
        matches.describe(out)
        out[:, -2] = np.log1p(matches.decayed(HOUR))
        out[:, -1] = np.log1p(matches.decayed(DAY))

    def reason(self, facts: Facts, item: int) -> Fact | None:
        seen = facts.past.impressions().items
        if not len(seen) or item in seen:
            return None
        return Fact("not_shown", "not among the last {value:g} items shown to them", figure=len(seen), value=len(seen))
