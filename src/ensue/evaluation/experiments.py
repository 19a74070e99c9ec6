"""The arms of an experiment, compared by confidence sequences: intervals that hold however often they are read.

Users are independent, and one user's lists and events are not.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

ALPHA = 0.05
_FEWEST_USERS = 10  # in each arm, for an interval
_PRIOR_EVENTS = 50  # the sequence is tightest near eight times as many events, and widens slowly from there


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None  # None while the data are too few for an interval
    high: float | None

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval lies on that side of 0, and otherwise 0."""
        if self.low is None or self.high is None:
            return 0
        return int(self.low > 0) - int(self.high < 0)


@dataclass(frozen=True)
class Ratio:
    """A total over a count, such as clicked lists over lists, with each user's part of both."""

    totals: np.ndarray
    counts: np.ndarray
    events: int  # how many events make up the totals

    @classmethod
    def per_user(cls, totals: np.ndarray, events: int) -> "Ratio":
        return cls(totals, np.ones(len(totals)), events)

    @property
    def value(self) -> float:
        return float(self.totals.sum() / self.counts.sum())

    def variance(self) -> float:
        """The jackknife's: each user is measured against the others, or a busy one would hide their own influence."""
        users = len(self.totals)
        influence = (self.totals - self.value * self.counts) / (self.counts.sum() - self.counts)
        return float(np.square(influence).sum()) * (users - 1) / users


@dataclass(frozen=True)
class Arm:
    """What each user of one variant got and did."""

    lists: np.ndarray
    followed: np.ndarray  # lists that got a click
    targets: np.ndarray  # target events, whatever led to them
    value: np.ndarray  # the sum of their values

    def clicks(self) -> Ratio:
        return Ratio(self.followed, self.lists, int(self.followed.sum()))

    def goals(self, with_value: bool) -> dict[str, Ratio]:
        """What the verdict rests on."""
        events = int(self.targets.sum())
        goals = {
            "conversion": Ratio.per_user(self.targets > 0, int(np.count_nonzero(self.targets))),
            "targets_per_user": Ratio.per_user(self.targets, events),
        }
        if with_value:
            goals["value_per_user"] = Ratio.per_user(self.value, events)
        return goals


@dataclass(frozen=True)
class Comparison:
    """A variant less the main one."""

    goals: dict[str, Estimate]
    clicks: Estimate

    @property
    def verdict(self) -> Literal["better", "worse", "mixed"] | None:
        """Clicks decide nothing: a list can draw clicks from what people would have bought anyway."""
        signs = {gap.sign for gap in self.goals.values()} - {0}
        if len(signs) != 1:
            return "mixed" if signs else None
        return "better" if signs == {1} else "worse"


def compare(arm: Arm, main: Arm, with_value: bool, variants: int = 1) -> Comparison:
    """Each further goal or variant is one more way to a false winner, so they share the 5% (Bonferroni)."""
    ours, theirs = arm.goals(with_value), main.goals(with_value)
    alpha = ALPHA / variants
    goals = {name: difference(ours[name], theirs[name], alpha / len(ours)) for name in ours}
    clicks = difference(arm.clicks(), main.clicks(), alpha)
    low = -1.0 if clicks.low is None else max(-1.0, clicks.low)
    high = 1.0 if clicks.high is None else min(1.0, clicks.high)
    return Comparison(goals, Estimate(clicks.value, low, high))


def difference(first: Ratio, second: Ratio, alpha: float) -> Estimate:
    value = first.value - second.value
    if min(len(first.totals), len(second.totals)) < _FEWEST_USERS:
        return Estimate(value, None, None)
    # A small arm may not have met its rare big spender yet. The pooled variance lends it the other arm's.
    variance = max(first.variance() + second.variance(), _pooled_variance(first, second))
    events = first.events + second.events
    if not variance or not events:
        return Estimate(value, None, None)
    radius = _boundary(events, alpha) * math.sqrt(variance)
    return Estimate(value, value - radius, value + radius)


def share(ratio: Ratio) -> Estimate:
    """Wilson's interval at the sequence's boundary, for the independent trials that the users are worth."""
    value, users = ratio.value, len(ratio.totals)
    if users < _FEWEST_USERS:
        return Estimate(value, 0.0, 1.0)
    variance = ratio.variance()
    trials = min(float(ratio.counts.sum()), value * (1 - value) / variance) if variance else users
    spread = _boundary(max(ratio.events, _PRIOR_EVENTS), ALPHA) ** 2 / trials
    centre = (value + spread / 2) / (1 + spread)
    radius = math.sqrt(spread * value * (1 - value) + spread**2 / 4) / (1 + spread)
    return Estimate(value, max(0.0, centre - radius), min(1.0, centre + radius))


def _boundary(events: int, alpha: float) -> float:
    """In standard errors, by Robbins's normal mixture. It counts events, which keep coming from the same users."""
    return math.sqrt((1 + _PRIOR_EVENTS / events) * math.log((1 + events / _PRIOR_EVENTS) / alpha**2))


def _pooled_variance(first: Ratio, second: Ratio) -> float:
    """Of the difference, if users were dealt to two equal arms."""
    totals = np.concatenate([first.totals, second.totals])
    counts = np.concatenate([first.counts, second.counts])
    spread = np.square(totals - totals.sum() / counts.sum() * counts).mean()
    return float(spread * sum(len(arm.counts) / arm.counts.sum() ** 2 for arm in (first, second)))
