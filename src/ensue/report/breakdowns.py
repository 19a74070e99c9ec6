"""Accuracy in parts: by kind of target, by how much was known, and by period."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ensue.data.clock import DAY, to_iso
from ensue.evaluation.outcome import Period
from ensue.evaluation.results import Result
from ensue.evaluation.splits import TEST, Split

_FEW_EVENTS = 5  # the end of the first band, where models have the least to go on
_FURTHER_BANDS = 4
_PARTITION = ("repeats", "discoveries")  # every target is in one of these groups


@dataclass(frozen=True)
class Breakdown:
    metric: str
    counted: str  # "targets" or "lists"
    labels: list[str]
    counts: list[int]
    means: np.ndarray  # [models, parts]; NaN for an empty part


def by_group(results: Sequence[Result], k: int) -> Breakdown:
    """All targets, and then each group, under its key."""
    metric, groups = _metric_of_targets(results[0], k), results[0].groups
    counts = [int(group["targets"]) for group in groups.values()]
    means = np.array([[result.groups[name].get(metric, np.nan) for name in groups] for result in results])
    shares = np.array([name in _PARTITION for name in groups]) * counts / results[0].targets
    whole = np.nan_to_num(means) @ shares
    return Breakdown(
        metric, "targets", ["all", *groups], [results[0].targets, *counts], np.column_stack([whole, means])
    )


def _metric_of_targets(result: Result, k: int) -> str:
    """A set's NDCG cannot be shared out among its targets, but the share of them that was found can."""
    return f"found@{k}" if result.evaluation.targets.as_sets else f"ndcg@{k}"


def by_history(results: Sequence[Result], k: int) -> Breakdown:
    metric, targets = f"ndcg@{k}", results[0].evaluation.targets
    values = np.stack([result.values[metric] for result in results])
    if targets.as_sets:
        return in_bands(metric, "lists", values, targets.past.lengths)
    return in_bands(metric, "targets", values, targets.past.lengths[targets.rows])


def by_popularity(results: Sequence[Result], k: int, split: Split) -> Breakdown:
    targets = results[0].evaluation.targets
    metric = _metric_of_targets(results[0], k)
    values = [result.evaluation.ranks <= k if targets.as_sets else result.values[metric] for result in results]
    earlier = split.before(TEST).seen_from(results[0].side)
    popularity = np.bincount(earlier.item, minlength=targets.past.n_items)
    return in_bands(metric, "targets", np.stack(values), popularity[targets.items])


def by_period(results: Sequence[Result], k: int, periods: Sequence[Period]) -> Breakdown:
    """A backtest's periods, each named by its start."""
    metric = f"ndcg@{k}"
    rows = {(result.model, result.side): row for row, result in enumerate(results)}
    counts, means = [0] * len(periods), np.full((len(results), len(periods)), np.nan)
    for number, period in enumerate(periods):
        for result in period.results:
            if (result.model, result.side) in rows:
                means[rows[result.model, result.side], number] = result.metrics[metric]
                counts[number] = len(result.evaluation.users)
    starts = [to_iso(period.start) for period in periods]
    if all(period.start % DAY == 0 for period in periods):
        labels = [start[:10] for start in starts]
    else:
        labels = [f"{start[:10]} {start[11:16]}" for start in starts]
    return Breakdown(metric, "lists", labels, counts, means)


def in_bands(metric: str, counted: str, values: np.ndarray, amounts: np.ndarray) -> Breakdown:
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
