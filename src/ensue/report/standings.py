"""One side's results in order, with their paired tests and their accuracy by kind of target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ensue.core.events import Side
from ensue.evaluation.metrics import Difference, metric_values, paired_test
from ensue.evaluation.results import Result
from ensue.evaluation.splits import TEST, Split
from ensue.jobs.workflows import baselines_for

_BANDS = 5
_FEATURED = 6  # lines that one chart can keep apart


@dataclass(frozen=True)
class Row:
    place: int  # from 1
    result: Result
    over_reference: Difference
    over_leader: Difference
    colour: int | None  # the number of its line in the charts, if it has one


@dataclass(frozen=True)
class Breakdown:
    metric: str
    bands: list[str]
    counts: list[int]  # values in each band
    means: np.ndarray  # [rows, bands]


@dataclass(frozen=True)
class Standings:
    side: Side
    metric: str  # what orders the rows
    rows: list[Row]  # best first
    reference: Row  # the best baseline, or else the first model that was run
    has_baseline: bool
    askers: int
    by_history: Breakdown
    by_popularity: Breakdown


def standings_of(results: Sequence[Result], split: Split, side: Side) -> Standings:
    k = split.protocol.k[0]
    metric, as_run = f"ndcg@{k}", [result for result in results if result.side == side]
    ranked = sorted(as_run, key=lambda result: -result.metrics[metric])
    baselines = [result for result in ranked if result.model.partition(" ")[0] in baselines_for(split.protocol)]
    reference = next(number for number, result in enumerate(ranked) if result is (baselines or as_run)[0])

    targets, users = ranked[0].judgement.targets, ranked[0].judgement.users
    values = np.stack([result.judgement.values([k])[metric] for result in ranked])
    over_reference, over_leader = (paired_test(values, values[number], users) for number in (reference, 0))
    featured = sorted({*range(_FEATURED - (reference >= _FEATURED)), reference})
    colours = {number: colour for colour, number in enumerate(featured)}
    rows = [Row(n + 1, result, over_reference[n], over_leader[n], colours.get(n)) for n, result in enumerate(ranked)]

    # A set's NDCG cannot be shared out among its items, so sets are broken down by the share of items found.
    item_metric, alone = f"recall@{k}" if targets.as_sets else metric, np.ones(len(targets), dtype=np.int64)
    by_item = np.stack([metric_values(result.judgement.ranks, alone, [k])[item_metric] for result in ranked])
    popularity = np.bincount(split.before(TEST).seen_from(side).item, minlength=targets.past.n_items)
    lengths = targets.past.lengths if targets.as_sets else targets.past.lengths[targets.rows]
    by_history = break_down(metric, values, lengths)
    by_popularity = break_down(item_metric, by_item, popularity[targets.items])
    askers = len(np.unique(users))
    return Standings(side, metric, rows, rows[reference], bool(baselines), askers, by_history, by_popularity)


def break_down(metric: str, values: np.ndarray, amounts: np.ndarray) -> Breakdown:
    """The means of `values` [rows, n] in bands of `amounts` [n] that are about equally full. Zero has its own band."""
    positive = amounts[amounts > 0]
    starts = np.quantile(positive, np.arange(_BANDS) / _BANDS, method="inverted_cdf") if len(positive) else []
    band = np.searchsorted(np.unique(starts), amounts, side="right")
    members = [band == number for number in np.unique(band)]
    ranges = [dict.fromkeys((amounts[each].min(), amounts[each].max())) for each in members]
    return Breakdown(
        metric,
        ["\N{EN DASH}".join(f"{end:,}" for end in ends) for ends in ranges],
        [int(each.sum()) for each in members],
        np.stack([values[:, each].mean(1) for each in members], axis=1),
    )
