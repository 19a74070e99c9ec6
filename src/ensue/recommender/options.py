"""The keyword options of the Python API, turned into what the layers below take."""

import logging
import math
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypedDict

from ensue.data.log import Log
from ensue.data.reading import ReadOptions, parse_time, read_log, read_titles
from ensue.errors import EnsueError, unknown_name
from ensue.evaluation.protocol import Protocol
from ensue.training import processes
from ensue.training.run import Run
from ensue.watcher import Watcher


class Reading(TypedDict, total=False):
    """How to read a log. A column is a name, or a position from 1."""

    user: str | int | None
    item: str | int | None
    time: str | int | None
    title: str | int | None
    event_id: str | int | None
    time_unit: str | None
    time_format: str | None
    where: str | None


class Scoring(Reading, total=False):
    """How to read a log, and which metrics to take."""

    k: int | Sequence[int]
    negatives: int | None
    min_history: int
    max_targets: int | None


class Splitting(Scoring, total=False):
    """How to read a log, divide it and measure on it."""

    split: str
    cuts: Sequence[Any] | None
    ties: str
    repeats: str
    two_sided: bool
    same_population: bool
    refit: bool


class Logged(Watcher):
    """Notes go to the `ensue` logger."""

    def note(self, message: str) -> None:
        logging.getLogger("ensue").info(message)


class Warned(Watcher):
    """Notes about a list, such as an unknown user, are warnings."""

    def note(self, message: str) -> None:
        warnings.warn(message, stacklevel=5)


def parse_options(options: Mapping[str, Any], accepted: type) -> tuple[ReadOptions, Protocol]:
    for name in options.keys() - accepted.__annotations__.keys():
        raise unknown_name("option", name, accepted.__annotations__)
    reading = ReadOptions(**{name: value for name, value in options.items() if name in Reading.__annotations__})
    rest = {name: value for name, value in options.items() if name not in Reading.__annotations__}
    if rest.get("cuts") is not None:
        rest["cuts"] = tuple(parse_time(cut, reading.time_unit if reading.clock else "s") for cut in rest["cuts"])
    if "k" in rest:
        rest["k"] = tuple(map(int, rest["k"])) if isinstance(rest["k"], Iterable) else (int(rest["k"]),)
    return reading, Protocol(**rest)


def start_run(
    seed: int, device: str, time_limit: float | None, watcher: Watcher, checkpoints: Path | None = None
) -> Run:
    if time_limit is not None and not time_limit > 0:
        raise EnsueError("--time-limit must be a number of seconds above 0.")
    if not 0 <= seed < 2**63:
        raise EnsueError("--seed must be a whole number from 0 up.")
    chosen = processes.choose_device(device)
    processes.join(chosen)
    return Run(seed, chosen, time.monotonic() + (time_limit or math.inf), watcher, checkpoints)


def read_noted(source: Any, reading: ReadOptions, watcher: Watcher, titles: Any = None) -> Log:
    """The log with any separate titles. Rows that were left out are noted."""
    extra = {} if titles is None else read_titles(titles)
    log = read_log(source, reading)
    if log.skipped:
        watcher.note("Skipped rows: " + ", ".join(f"{count:,} {cause}" for cause, count in log.skipped.items()) + ".")
    return replace(log, titles=log.titles | extra) if extra else log


def read_later(source: Any, given: ReadOptions, fitted: ReadOptions, watcher: Watcher, titles: Any = None) -> Log:
    """A later log, read with the options of the fit wherever none are given, unless it is laid out otherwise."""
    kept = {each.name: value for each in fields(fitted) if (value := getattr(fitted, each.name)) is not None}
    kept = {name: value for name, value in kept.items() if getattr(given, name) is None}
    described = ", ".join(f"{name}={value!r}" for name, value in kept.items())
    try:
        log = read_noted(source, replace(given, **kept), watcher, titles)
    except EnsueError as error:
        # A filter or a unit that does not apply must be heard of; only the columns may be looked for afresh.
        rules = {name: kept[name] for name in kept.keys() & {"where", "time_unit", "time_format"}}
        try:
            return read_noted(source, replace(given, **rules), watcher, titles)
        except EnsueError:
            raise EnsueError(f"{error} (From the fit: {described}.)" if kept else str(error)) from None
    if kept:
        watcher.note(f"Read as in the fit: {described}.")
    return log
