"""One side's results in order, with their paired tests and the model to ship."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ensue.core.events import Side
from ensue.evaluation.metrics import Difference, paired_test
from ensue.evaluation.results import Result
from ensue.evaluation.splits import Split
from ensue.jobs.lineup import baselines_for
from ensue.report import bands

SIGNIFICANCE = 0.05
Finding = Literal["nothing found", "alone", "baseline leads", "unclear", "clear"]


@dataclass(frozen=True, eq=False)
class Row:
    place: int  # from 1
    result: Result
    score: float  # the metric that orders the rows
    is_baseline: bool
    over_reference: Difference
    over_leader: Difference


@dataclass(frozen=True)
class Standings:
    side: Side
    metric: str
    rows: list[Row]  # best first
    reference: Row  # the best baseline, or else the first model that was run
    askers: int
    by_history: bands.Breakdown
    by_popularity: bands.Breakdown

    @property
    def leader(self) -> Row:
        return self.rows[0]

    @property
    def rival(self) -> Row | None:
        """What the leader must beat: the best baseline, or else the runner-up."""
        others = self.rows[1:]
        if not others:
            return None
        return self.reference if self.reference.is_baseline and self.reference in others else others[0]

    @property
    def finding(self) -> Finding:
        if self.leader.score == 0:
            return "nothing found"
        if self.rival is None:
            return "alone"
        if self.leader.is_baseline:
            return "baseline leads"
        return "clear" if is_clear(self.rival.over_leader) else "unclear"

    @property
    def choice(self) -> Row | None:
        """The model to ship. One that does not clearly beat a baseline has not earned its upkeep."""
        if self.finding in ("clear", "baseline leads"):
            return self.leader
        if self.finding == "unclear" and self.reference.is_baseline:
            return self.reference
        return None


def is_clear(gap: Difference) -> bool:
    return gap.p < SIGNIFICANCE


def standings_of(results: Sequence[Result], split: Split, side: Side) -> Standings:
    k = split.protocol.k[0]
    metric = f"ndcg@{k}"

    def is_baseline(result: Result) -> bool:
        return result.model.partition(" ")[0] in baselines_for(split.protocol)

    as_run = [result for result in results if result.side == side]
    ranked = sorted(as_run, key=lambda result: (-result.metrics[metric], not is_baseline(result)))
    first = next(filter(is_baseline, ranked), as_run[0])
    reference = [result.model for result in ranked].index(first.model)

    users = ranked[0].judgement.users
    values = np.stack([result.judgement.values([k])[metric] for result in ranked])
    over_reference = paired_test(values, values[reference], users)
    over_leader = paired_test(values, values[0], users)
    rows = [
        Row(n + 1, result, result.metrics[metric], is_baseline(result), over_reference[n], over_leader[n])
        for n, result in enumerate(ranked)
    ]
    by_history, by_popularity = bands.by_history(ranked, k), bands.by_popularity(ranked, k, split)
    return Standings(side, metric, rows, rows[reference], len(np.unique(users)), by_history, by_popularity)


def mean_scores(sides: Sequence[Standings]) -> dict[str, float]:
    """Each model's score, averaged over the sides, best first."""
    scores: dict[str, float] = defaultdict(float)
    for standings in sides:
        for row in standings.rows:
            scores[row.result.model] += row.score / len(sides)
    return dict(sorted(scores.items(), key=lambda pair: -pair[1]))
