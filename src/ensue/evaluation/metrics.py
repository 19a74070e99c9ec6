"""Ranking metrics from the ranks of targets, and their uncertainty over users."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ensue.data.arrays import offsets_of, scramble

_RESAMPLES = 1000
_MOST_GROUPS = 4096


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


def resampled_means(values: np.ndarray, users: np.ndarray) -> np.ndarray:
    """[resamples, metrics]: the means of `values` [metrics, n] when users are drawn again with replacement.

    Very many users are drawn in random groups, which are as independent as they are and give the same spread.
    """
    distinct, owner = np.unique(users, return_inverse=True)
    if len(distinct) > _MOST_GROUPS:
        _, owner = np.unique(scramble(users) % np.uint64(_MOST_GROUPS), return_inverse=True)
    totals = np.stack([np.bincount(owner, row) for row in values] + [np.bincount(owner)], axis=1)
    rng, count = np.random.default_rng(0), len(totals)
    sums = np.stack([np.bincount(rng.integers(count, size=count), minlength=count) @ totals for _ in range(_RESAMPLES)])
    return sums[:, :-1] / sums[:, -1:]


def intervals(values: dict[str, np.ndarray], users: np.ndarray) -> dict[str, list[float]]:
    """The 95% bootstrap interval of each metric's mean."""
    bounds = np.quantile(resampled_means(np.stack(list(values.values())), users), [0.025, 0.975], axis=0)
    return dict(zip(values, bounds.T.tolist(), strict=True))


@dataclass(frozen=True)
class Difference:
    """How far one model's mean lies above another's, on the same targets."""

    mean: float
    low: float  # of the 95% bootstrap interval
    high: float
    p: float  # two-sided; at least 1 / (1 + the resamples)


def paired_test(values: np.ndarray, reference: np.ndarray, users: np.ndarray) -> list[Difference]:
    """Each row of `values` [models, n] against `reference` [n].

    A user's targets are not independent, so the randomisation test swaps the two models for whole users.
    """
    gaps = values - reference
    low, high = np.quantile(resampled_means(gaps, users), [0.025, 0.975], axis=0)
    _, owner = np.unique(users, return_inverse=True)
    totals, rng = np.stack([np.bincount(owner, row) for row in gaps]), np.random.default_rng(0)
    swapped = np.stack([totals @ rng.choice([-1.0, 1.0], totals.shape[1]) for _ in range(_RESAMPLES)])
    as_large = (np.abs(swapped) >= np.abs(totals.sum(1)) - 1e-9).sum(0)
    p = (1 + as_large) / (1 + _RESAMPLES)
    return [Difference(*row) for row in np.stack([gaps.mean(1), low, high, p], axis=1).tolist()]
