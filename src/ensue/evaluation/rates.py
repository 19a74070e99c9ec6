"""The share of lists that were followed, with intervals that take users, and not lists, as independent."""

from dataclasses import dataclass
from math import hypot, sqrt

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def rate(followed: np.ndarray, served: np.ndarray, alpha: float = 0.05) -> Estimate:
    """From each user's counts of lists: Wilson's interval, at the effective number of independent lists.

    Unlike the usual normal interval, it stays honest when few lists or none were followed.
    """
    users, lists = len(served), int(served.sum())
    share = float(followed.sum() / lists)
    if users < 2:
        return Estimate(share, 0.0, 1.0)
    # Each user's residual is measured against the others' rate, or one busy user would hide their own influence.
    residuals = (followed - share * served) / (1 - served / lists)
    variance = float(np.square(residuals).sum()) * (users - 1) / users / lists**2
    effective = min(lists, share * (1 - share) / variance) if variance else users
    spread = float(stdtrit(users - 1, 1 - alpha / 2)) ** 2 / effective
    centre = (share + spread / 2) / (1 + spread)
    half = sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Estimate(share, max(0.0, centre - half), min(1.0, centre + half))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """The first less the second, for two separate groups of users, by Newcombe's method."""
    value = first.value - second.value
    below = hypot(first.value - first.low, second.high - second.value)
    above = hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, value - below, value + above)
