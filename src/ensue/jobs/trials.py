"""One model, fitted and tested on every side of a split."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ensue.core.events import Side
from ensue.evaluation.results import Result, held_out, measure
from ensue.evaluation.splits import TEST, Split
from ensue.jobs.fitting import catch_up, fit_model
from ensue.models import find_model
from ensue.models.base import Model
from ensue.training.run import Run


@dataclass
class Trial:
    models: dict[Side, Model] = field(default_factory=dict)  # by who asks; a two-sided model stands under both
    results: list[Result] = field(default_factory=list)


def run_trial(
    name: str, given: Mapping[str, Any], split: Split, run: Run, label: str | None = None, phase: int = TEST
) -> Trial:
    """Fit on the training events and measure on those of `phase`."""
    kind = find_model(name)
    settings = kind.settings_type.parse(given, kind.name)
    trial, fits = Trial(), len(split.sides[: 1 if kind.serves_both_sides else 2])
    for number, side in enumerate(split.sides):
        if number < fits:
            started, share = time.perf_counter(), run.share(0.9 / (fits - number))
            model, effort = fit_model(kind, settings, split, side, share.share(0.8) if split.protocol.refit else share)
            if phase == TEST and split.counts[1]:
                catch_up(model, split.before(TEST).seen_from(side), share, news=float(split.protocol.refit))
            seconds = time.perf_counter() - started
        trial.models[side] = model
        if len(targets := held_out(split, side, phase)):
            result = measure(model, label or kind.name, targets, split.protocol.k, run.watcher)
            rate = effort.targets / effort.seconds if effort.targets else None
            trial.results.append(replace(result, fit_seconds=seconds, targets_per_second=rate))
    return trial
