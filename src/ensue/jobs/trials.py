"""One model, fitted and tested on every side of a split."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ensue.core.events import Events, Side
from ensue.evaluation.results import Result, held_out, measure
from ensue.evaluation.splits import TEST, Split
from ensue.jobs.blending import fit_blend
from ensue.jobs.fitting import Fitted, catch_up, fit_model
from ensue.models import find_model
from ensue.models.auto import AutoSettings
from ensue.models.base import Model, unique_models
from ensue.models.settings import Settings
from ensue.training.run import Run


@dataclass
class Trial:
    models: dict[Side, Model] = field(default_factory=dict)  # by who asks; a two-sided model stands under both
    results: list[Result] = field(default_factory=list)


def catch_up_all(
    models: Mapping[Side, Model], events: Events, run: Run, epochs: int | None = None, news: float = 1.0
) -> None:
    own = unique_models(models)
    for number, (side, model) in enumerate(own.items()):
        catch_up(model, events.seen_from(side), run.share(1 / (len(own) - number)), epochs=epochs, news=news)


def _fit(kind: type[Model], settings: Settings, split: Split, side: Side, run: Run) -> Fitted:
    if isinstance(settings, AutoSettings):
        return fit_blend(settings, split, side, run)
    return fit_model(kind, settings, split, side, run)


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
            fitted = _fit(kind, settings, split, side, share.share(0.8) if split.protocol.refit else share)
            if phase == TEST and split.counts[1]:
                catch_up(fitted.model, split.before(TEST).seen_from(side), share, weights=split.protocol.refit)
            seconds = time.perf_counter() - started
        trial.models[side] = fitted.model
        if len(targets := held_out(split, side, phase)):
            result = measure(fitted.model, label or kind.name, targets, split.protocol.k, run.watcher)
            rate = fitted.targets / fitted.seconds if fitted.targets else None
            trial.results.append(replace(result, fit_seconds=seconds, targets_per_second=rate))
    return trial
