"""The click rate that other lists would have had, from logged ones (off-policy evaluation).

Each place counts by itself: a click is taken to depend on the item and its position, and not on the other entries.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensue.errors import EnsueError, mention
from ensue.evaluation.experiments import Estimate

_Z = 1.959964  # for 95%
_Z_REFUSAL = 3.3  # sound logs are refused about once in a thousand
_TOLERANCE = 0.01  # of the mean weight
_LEAST_SAMPLE = 30  # effective impressions
_PRIOR_CLICKS = 10  # by which the reward model holds an item to the average


@dataclass(frozen=True)
class Weighted:
    """Logged impressions, each weighted by the new model's probability to show it over the logged propensity."""

    clicks: np.ndarray
    weights: np.ndarray
    requests: np.ndarray  # from 0, the same for the places of one list, which are not independent

    @cached_property
    def effective_size(self) -> float:
        """How many of the new model's own impressions these are worth (Kish)."""
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum()) if self.weights.any() else 0.0

    def ips(self) -> Estimate:
        return self._mean(self.weights * self.clicks)

    def snips(self) -> Estimate:
        value = float(self.weights @ self.clicks / self.weights.sum())
        return self._with_interval(value, self.weights * (self.clicks - value) / self.weights.mean())

    def doubly_robust(self, logged: np.ndarray, new: np.ndarray) -> Estimate:
        """A reward model's click rates: for the `logged` item in each place, and for the `new` model's."""
        return self._mean(new + self.weights * (self.clicks - logged))

    def require_support(self) -> None:
        """If every item that the model would show could be drawn, and often enough was, the weights average 1."""
        matches = np.count_nonzero(self.weights)
        if self.effective_size < _LEAST_SAMPLE:
            raise EnsueError(
                f"The logged lists cannot tell. They have this model's item in {matches:,} of {len(self.weights):,} "
                f"places, which are worth {self.effective_size:.0f} impressions, and {_LEAST_SAMPLE} are needed. "
                f"Log more lists, or raise {mention('--explore')}."
            )
        mean = float(self.weights.mean())
        # Weights are skewed: what a log lacks by chance is a few of the largest.
        step = float(np.sum(self.weights**3) / np.sum(self.weights**2)) / len(self.weights)
        low, high = _skewed_interval(mean, self._variance(self.weights - mean), step, _Z_REFUSAL)
        if high < 1 - _TOLERANCE:
            raise EnsueError(
                f"The logged lists cannot tell. They stand for only {mean:.0%} of this model's entries, since the "
                "others were never in those places. "
                f"Log more lists with {mention('--explore')}, and give the rules that they had."
            )
        if low > 1 + _TOLERANCE:
            raise EnsueError(
                f"The logged propensities cannot be right: this model's entries were shown {mean:.2f} times as often "
                "as they say. Each must be the probability of its item at its position."
            )

    def _mean(self, terms: np.ndarray) -> Estimate:
        value = float(terms.mean())
        return self._with_interval(value, terms - value)

    def _with_interval(self, value: float, deviations: np.ndarray) -> Estimate:
        """A score interval, like Wilson's. A log that missed its rare, heavy clicks would look too sure of itself."""
        rate = min(max(value, 0.0), 1.0)
        variance = max(self._variance(deviations), rate * (1 - rate) / self.effective_size)
        step = (1 if rate < 0.5 else -1) / self.effective_size
        low, high = _skewed_interval(rate, variance, step, _Z)
        return Estimate(value, max(0.0, low), min(1.0, high))

    def _variance(self, deviations: np.ndarray) -> float:
        """Of a mean."""
        return float(np.square(np.bincount(self.requests, deviations)).sum()) / len(deviations) ** 2


def _skewed_interval(value: float, variance: float, step: float, z: float) -> tuple[float, float]:
    """The means within z standard errors of `value`, if the variance grows by `step` for each unit of the mean."""
    shift = z**2 * step / 2
    radius = math.sqrt(z**2 * variance + shift**2)
    return value + shift - radius, value + shift + radius


def reward_model(
    items: np.ndarray, positions: np.ndarray, clicks: np.ndarray, requests: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Gives the click rate of any item in each logged place: its position's rate, times a factor for the item.

    Each half of the lists is predicted from the other, so that no click explains itself.
    """
    halves = requests % 2
    place = np.unique(positions, return_inverse=True)[1]
    width = place.max() + 1

    def of_other_half(keys: np.ndarray, amounts: np.ndarray, size: int) -> np.ndarray:
        return np.bincount((1 - halves) * size + keys, amounts, 2 * size).reshape(2, size)

    rates = of_other_half(place, clicks, width) / of_other_half(place, np.ones(len(place)), width).clip(min=1)

    def predict(wanted: np.ndarray) -> np.ndarray:
        size = max(items.max(), wanted.max()) + 1
        expected = of_other_half(items, rates[1 - halves, place], size)
        factors = (of_other_half(items, clicks, size) + _PRIOR_CLICKS) / (expected + _PRIOR_CLICKS)
        return np.where(wanted < 0, 0.0, rates[halves, place] * factors[halves, wanted]).clip(max=1)

    return predict
