"""Ranking metrics from the ranks of targets, and their uncertainty. Users are independent; their targets are not."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy  # it loads a module at first use, which spares every other command the wait

from ensue.data.arrays import offsets_of

_SIGNIFICANCE = 0.05
_SWAPS = 1000


def metric_values(ranks: np.ndarray, sizes: np.ndarray, cutoffs: Iterable[int]) -> dict[str, np.ndarray]:
    """Each metric for each set of relevant items. Set s has `sizes[s]` of `ranks`; a miss has an infinite rank."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    ranks = ranks[np.lexsort((ranks, owner))]
    starts = offsets_of(sizes)[:-1]

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values, minlength=len(sizes))

    values = {}
    for k in cutoffs:
        hits = total(ranks <= k)
        ideal = np.cumsum(1 / np.log2(np.arange(k) + 2))[np.minimum(sizes, k) - 1]
        values[f"ndcg@{k}"] = total((ranks <= k) / np.log2(ranks + 1)) / ideal
        values[f"hr@{k}"] = (hits > 0).astype(np.float64)
        values[f"precision@{k}"] = hits / k
        values[f"recall@{k}"] = hits / sizes
        values[f"mrr@{k}"] = (ranks[starts] <= k) / ranks[starts]
    values["mrr"] = 1 / ranks[starts]
    values["map"] = total((np.arange(len(ranks)) - starts[owner] + 1) / ranks) / sizes
    return values


def means(values: dict[str, np.ndarray]) -> dict[str, float]:
    return {name: float(value.mean()) for name, value in values.items()}


def intervals(values: dict[str, np.ndarray], users: np.ndarray) -> dict[str, list[float]]:
    """The 95% interval of each metric's mean, for values from 0 to 1."""
    _, owner, sizes = np.unique(users, return_inverse=True, return_counts=True)
    bounds = {}
    for name, value in values.items():
        totals = np.bincount(owner, value)
        bounds[name] = [_lower_bound(totals, sizes), 1 - _lower_bound(sizes - totals, sizes)]
    return bounds


def _lower_bound(totals: np.ndarray, sizes: np.ndarray) -> float:
    """Gaffke's bound, as a quantile of the beta distribution that has the jackknife's mean and variance.

    A sample can lack the users who would change it most, so it gets one more, of mean size, who scores 0.
    """
    if totals.sum() <= 0:
        return 0.0
    users = len(sizes)
    totals = np.append(totals, 0)
    sizes = np.append(sizes, sizes.mean())
    mean = totals.sum() / sizes.sum()
    influence = (totals - mean * sizes) / (sizes.sum() - sizes)
    variance = np.square(influence).sum() * users**2 / ((users + 1) * (users + 2))
    trials = mean * (1 - mean) / variance - 1
    if trials <= 0:
        return 0.0
    return float(scipy.special.betaincinv(mean * trials, (1 - mean) * trials, _SIGNIFICANCE / 2))


@dataclass(frozen=True)
class Difference:
    """How far one model's mean lies above another's, on the same targets."""

    mean: float
    low: float  # of the 95% interval, which holds 0 exactly when p is at least 0.05
    high: float
    p: float  # two-sided; at least 1 / (1 + the swaps)

    @property
    def is_clear(self) -> bool:
        return self.p < _SIGNIFICANCE


def paired_test(values: np.ndarray, reference: np.ndarray, users: np.ndarray) -> list[Difference]:
    """Each row of `values` [models, n] against `reference` [n], by swapping the two models for whole users.

    The interval is every gap that this test would not reject, so the two cannot disagree.
    """
    gaps = values - reference
    _, owner, sizes = np.unique(users, return_inverse=True, return_counts=True)
    totals = np.stack([np.bincount(owner, row) for row in gaps])
    floors = _floors(np.concatenate([totals, -totals]), sizes)
    lows = floors[int(_SIGNIFICANCE * _SWAPS) - 1]
    p = (1 + (floors <= 0).sum(axis=0)) / (1 + _SWAPS)
    lows, highs = np.split(lows, 2)
    columns = gaps.mean(axis=1), lows, -highs, np.minimum(*np.split(p, 2))
    return [Difference(*row) for row in np.stack(columns, axis=1).tolist()]


def _floors(totals: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[swaps, rows], sorted: for each random swap, the least true gap at which it is as extreme as the data.

    That is the lower of two means: of the swapped users, and of the rest. One more user with one lost target stands for
    the differences that are too rare to be in the sample.
    """
    totals = np.column_stack([totals, np.full(len(totals), -1.0)])
    sizes = np.append(sizes, 1)
    rng = np.random.default_rng(0)
    floors = np.full((_SWAPS, len(totals)), -1.0)
    for floor in floors:
        swapped = rng.random(len(sizes)) < 0.5
        if swapped.any() and not swapped.all():
            floor[:] = np.minimum(*(totals @ half / (sizes @ half) for half in (swapped, ~swapped)))
    return np.sort(floors.round(12), axis=0)  # rounding error must not turn a gap of 0 into a gain
