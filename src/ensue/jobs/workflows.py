"""Whole jobs on a log: fit, compare and evaluate. The command line and the Python API both call these."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ensue.core.clock import to_iso
from ensue.core.corpus import Corpus
from ensue.core.log import Log
from ensue.errors import EnsueError, unknown_name
from ensue.evaluation.market import market_report
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.results import Result, held_out, measure
from ensue.evaluation.splits import TEST, Split, split_log
from ensue.io.reading import ReadOptions
from ensue.jobs.fitting import catch_up_all
from ensue.jobs.trials import run_trial
from ensue.models import find_model
from ensue.storage.model_file import Saved
from ensue.training.run import Run

_BASELINES = ("popular", "trending")
_USUAL_MODELS = ("transitions", "sasrec", "auto")
_BASELINE_ITEMS = 100_000  # beyond this, `fit` leaves the baselines to `compare`
_FEW_TARGETS = 100


@dataclass
class Outcome:
    split: Split
    results: list[Result] = field(default_factory=list)
    baselines: list[Result] = field(default_factory=list)
    market: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)  # by model, then "plain" or "market"

    def to_json(self) -> dict[str, Any]:
        report = {"protocol": self.split.describe(), "results": [result.to_json() for result in self.results]}
        extras = {"baselines": [result.to_json() for result in self.baselines], "market": self.market}
        return report | {key: value for key, value in extras.items() if value}


def baselines_for(protocol: Protocol) -> list[str]:
    return [*_BASELINES, *["recency"] * protocol.two_sided]


def prepared(log: Log, protocol: Protocol, run: Run, market: bool = False) -> Split:
    if market and not protocol.two_sided:
        raise EnsueError("--market ranks for both sides. Add --two-sided.")
    split = split_log(log, protocol)
    if market and not split.counts[TEST]:
        raise EnsueError("There are no test events for --market to measure on. Use a longer log, or another --split.")
    if protocol.min_history and split.counts[TEST]:
        _require_targets(split)
    for note in split.notes:
        run.watcher.note(note)
    if 0 < split.counts[TEST] < _FEW_TARGETS:
        run.watcher.note(f"There are only {split.counts[TEST]} test events, so the estimate is rough.")
    return split


def _require_targets(split: Split) -> None:
    if not all(len(held_out(split, side)) for side in split.sides):
        raise EnsueError(f"--min-history {split.protocol.min_history} leaves no targets. Lower it.")


def fit(log: Log, name: str, settings: Mapping[str, Any], protocol: Protocol, run: Run, market: bool = False) -> Saved:
    """Fit, measure beside the baselines, and then learn from the held-out events too."""
    split = prepared(log, protocol, run, market)
    corpus = Corpus(
        split.events,
        split.users,
        split.items,
        log.titles,
        clock=log.clock,
        ties_together=split.protocol.ties == "together",
        same_population=protocol.same_population,
        feedback=split.feedback,
        catalogues=split.catalogues,
    ).knowing(log)
    reading = ReadOptions(**log.settled)
    del log  # this frees a large log's arrays, if the caller passed them on without keeping them
    held = len(split.events) > split.counts[0]
    trial = run_trial(name, settings, split, run.share(0.75 if held else 1))
    outcome = Outcome(split, trial.results)
    if market:
        outcome.market[find_model(name).name] = market_report(trial.models, split, max(protocol.k))
    if held:
        catch_up_all(trial.models, split.events, run.share(0.85))
        outcome.baselines = _baselines_beside(find_model(name).name, split, run)
    return Saved(trial.models, corpus, reading, outcome.to_json())


def _baselines_beside(name: str, split: Split, run: Run) -> list[Result]:
    results, left_out, small = [], [], len(split.items) <= _BASELINE_ITEMS
    for baseline in baselines_for(split.protocol):
        if baseline == name:
            continue
        if small and run.seconds_left() > 0:
            results += run_trial(baseline, {}, split, run).results
        else:
            left_out.append(baseline)
    if left_out:
        cause = "The time limit" if small else "So large a catalogue"
        run.watcher.note(f"{cause} leaves out the baselines {', '.join(left_out)}. `ensue compare` measures them.")
    return results


def variants(
    names: Sequence[str] | None, settings: Mapping[str, Mapping[str, Any]], protocol: Protocol
) -> list[tuple[str, str, dict[str, Any]]]:
    """(label, model, settings) for each run of a comparison. A list of values gives one run for each."""
    by_model = {find_model(name).name: given for name, given in settings.items()}
    chosen = [find_model(name).name for name in names or [*baselines_for(protocol), *_USUAL_MODELS]]
    if protocol.two_sided and (not names or any(find_model(name).serves_both_sides for name in chosen)):
        chosen += ["reseq"] * (not names) + baselines_for(protocol)
    for name in by_model.keys() - set(chosen):
        raise unknown_name("compared model", name, dict.fromkeys(chosen))
    runs = []
    for name in dict.fromkeys(chosen):
        given = by_model.get(name, {})
        varied = {key: values for key, values in given.items() if isinstance(values, list | tuple)}
        if not all(varied.values()):
            raise EnsueError(f"A setting of {name} has an empty list of values. Give it at least one.")
        for values in itertools.product(*varied.values()):
            choice = dict(zip(varied, values, strict=True))
            find_model(name).settings_type.parse({**given, **choice}, name)  # a typo must not wait for earlier runs
            runs.append(
                (" ".join([name, *(f"{key}={value}" for key, value in choice.items())]), name, {**given, **choice})
            )
    return runs


def compare(
    log: Log, runs: Sequence[tuple[str, str, dict[str, Any]]], protocol: Protocol, run: Run, market: bool = False
) -> Outcome:
    outcome = Outcome(prepared(log, protocol, run, market))
    if not outcome.split.counts[TEST]:
        raise EnsueError("There are no test events to compare models on. Use a longer log, or another --split.")
    for number, (label, name, settings) in enumerate(runs):
        trial = run_trial(name, settings, outcome.split, run.share(1 / (len(runs) - number)), label)
        outcome.results += trial.results
        if market:
            outcome.market[label] = market_report(trial.models, outcome.split, max(protocol.k))
    return outcome


def evaluate(saved: Saved, log: Log, protocol: Protocol, run: Run) -> Outcome:
    """A saved model against the events that came after it. Each is ranked at its own time."""
    corpus, _ = saved.corpus.extended(log)
    # The weights have learned from the model's last instant, which a target at that instant may not see.
    later = corpus.events.time > saved.corpus.events.time[-1]
    if not later.any():
        end = f", which end at {to_iso(saved.corpus.events.time[-1])}" if corpus.clock else ""
        raise EnsueError(f"The log has no events that came after the model's own{end}. Give it a later log.")
    if len(log) > later.sum():
        run.watcher.note(
            f"{len(log) - later.sum():,} events are not later than the model's own, so they are no targets."
        )
    task = saved.models["user"].task
    protocol = replace(
        protocol,
        split="time",
        ties="together" if task.ties_together else "order",
        repeats="allow" if task.repeats else "exclude",
        two_sided="item" in saved.models,
        same_population=corpus.same_population,
    )
    outcome = Outcome(
        Split(corpus.events, (later * TEST).astype(np.int8), corpus.users, corpus.items, protocol, corpus.clock)
    )
    _require_targets(outcome.split)
    for side, model in saved.models.items():
        outcome.results.append(measure(model, model.name, held_out(outcome.split, side), protocol.k, run.watcher))
    return outcome
