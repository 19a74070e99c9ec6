"""Ranking metrics from the ranks of targets, and their uncertainty over users."""

from collections.abc import Iterable

import numpy as np

from ensue.data.arrays import offsets_of

_RESAMPLES = 1000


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
    values["mrr"] = 1 / ranks[starts]
    values["map"] = total((np.arange(len(ranks)) - starts[owner] + 1) / ranks) / sizes
    return values


def resampled_means(values: np.ndarray, users: np.ndarray) -> np.ndarray:
    """[resamples, metrics]: the means of `values` [metrics, n] when users are drawn again with replacement."""
    _, owner = np.unique(users, return_inverse=True)
    totals = np.stack([np.bincount(owner, row) for row in values] + [np.bincount(owner)], axis=1)
    rng, count = np.random.default_rng(0), len(totals)
    sums = np.stack([np.bincount(rng.integers(count, size=count), minlength=count) @ totals for _ in range(_RESAMPLES)])
    return sums[:, :-1] / sums[:, -1:]


def intervals(values: dict[str, np.ndarray], users: np.ndarray) -> dict[str, list[float]]:
    """The 95% bootstrap interval of each metric's mean."""
    bounds = np.quantile(resampled_means(np.stack(list(values.values())), users), [0.025, 0.975], axis=0)
    return dict(zip(values, bounds.T.tolist(), strict=True))
