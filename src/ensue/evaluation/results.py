"""A model's test figures, as they are reported."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ensue.core.events import Side
from ensue.core.targets import Targets
from ensue.evaluation.judging import Judgement, judge
from ensue.evaluation.metrics import intervals
from ensue.evaluation.splits import TEST, Split
from ensue.evaluation.targets import targets_of
from ensue.models.base import Model
from ensue.ranking.ranker import Ranker
from ensue.watcher import Watcher

_TEST_CELLS = 2_000_000_000  # requests times items that are ranked before the test falls back on a sample


@dataclass(frozen=True)
class Result:
    model: str
    side: Side  # who asks
    metrics: dict[str, float]
    intervals: dict[str, list[float]]
    targets: int
    unreachable: int  # targets that could not be offered, which count as misses
    uses_request_time: bool
    ahead: dict[str, float] | None  # the metrics for lists made before the request time is known
    settings: dict[str, Any]
    fit_seconds: float | None = None
    targets_per_second: float | None = None
    sampled_from: int | None = None  # the number of all targets, if only a sample was ranked
    judgement: Judgement = field(repr=False, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "judgement"}


def held_out(split: Split, side: Side, phase: int = TEST) -> Targets:
    """The targets that are measured: all of them, or a fixed sample where the protocol or the size asks for one."""
    targets = targets_of(split, phase, side)
    if limit := split.protocol.max_targets:
        return targets.sample(max(1, limit * len(targets.past) // max(1, len(targets))))
    return targets.sample(max(2000, _TEST_CELLS // targets.past.n_items))


def measure(model: Model, label: str, targets: Targets, cutoffs: tuple[int, ...], watcher: Watcher) -> Result:
    ranker = Ranker(model)
    judgement = judge(ranker, targets, max(cutoffs), lambda done: watcher.progress(f"testing {label}", done))
    values = judgement.values(cutoffs)
    ahead = _means(judge(ranker, targets.made_ahead()).values(cutoffs)) if model.uses_request_time else None
    return Result(
        model=label,
        side=targets.past.side,
        metrics=_means(values) | {f"coverage@{k}": judgement.coverage(k) for k in cutoffs},
        intervals=intervals(values, judgement.users),
        targets=len(targets),
        unreachable=int(np.isinf(judgement.ranks).sum()),
        uses_request_time=model.uses_request_time,
        ahead=ahead,
        settings=model.settings.model_dump(mode="json"),
        sampled_from=targets.sampled_from,
        judgement=judgement,
    )


def _means(values: dict[str, np.ndarray]) -> dict[str, float]:
    return {name: float(value.mean()) for name, value in values.items()}
