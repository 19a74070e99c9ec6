"""Accuracy by how much was known: the asker's earlier events, and the target's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ensue.evaluation.metrics import metric_values
from ensue.evaluation.results import Result
from ensue.evaluation.splits import TEST, Split

_FEW_EVENTS = 5  # the end of the first band, where models have the least to go on
_FURTHER_BANDS = 4


@dataclass(frozen=True)
class Breakdown:
    metric: str
    counted: str  # "targets" or "lists"
    bands: list[str]
    counts: list[int]
    means: np.ndarray  # [models, bands]; NaN for an empty band


def by_history(results: Sequence[Result], k: int) -> Breakdown:
    metric, targets = f"ndcg@{k}", results[0].judgement.targets
    values = np.stack([result.judgement.values([k])[metric] for result in results])
    if targets.as_sets:
        return break_down(metric, "lists", values, targets.past.lengths)
    return break_down(metric, "targets", values, targets.past.lengths[targets.rows])


def by_popularity(results: Sequence[Result], k: int, split: Split) -> Breakdown:
    targets = results[0].judgement.targets
    # A set's NDCG cannot be shared out among its items, so sets are broken down by the share of items found.
    metric = f"recall@{k}" if targets.as_sets else f"ndcg@{k}"
    alone = np.ones(len(targets), dtype=np.int64)
    values = np.stack([metric_values(result.judgement.ranks, alone, [k])[metric] for result in results])
    earlier = split.before(TEST).seen_from(results[0].side)
    popularity = np.bincount(earlier.item, minlength=targets.past.n_items)
    return break_down(metric, "targets", values, popularity[targets.items])


def break_down(metric: str, counted: str, values: np.ndarray, amounts: np.ndarray) -> Breakdown:
    """The means of `values` [models, n] by `amounts` [n]: from 0 to 5, and then in bands about equally full."""
    labels, members = [_range(0, _FEW_EVENTS)], [amounts <= _FEW_EVENTS]
    larger = amounts[amounts > _FEW_EVENTS]
    if len(larger):
        starts = np.unique(np.quantile(larger, np.arange(_FURTHER_BANDS) / _FURTHER_BANDS, method="inverted_cdf"))
        band = np.searchsorted(starts, amounts, side="right")
        for number, start in enumerate(starts, start=1):
            members.append(band == number)
            labels.append(_range(start, amounts[band == number].max()))

    means = np.full((len(values), len(members)), np.nan)
    for number, inside in enumerate(members):
        if inside.any():
            means[:, number] = values[:, inside].mean(1)
    return Breakdown(metric, counted, labels, [int(inside.sum()) for inside in members], means)


def _range(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,}\N{EN DASH}{high:,}"
