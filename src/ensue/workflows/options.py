"""Users' options, from Python or the command line, turned into what the layers below take."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ensue.callback import Callback
from ensue.data.clock import parse_duration
from ensue.data.query import Rules
from ensue.errors import EnsueError, unknown_name
from ensue.evaluation.protocol import Protocol
from ensue.io.reading import ReadOptions
from ensue.training import processes
from ensue.training.run import Run
from ensue.workflows.reading import Reading

_MOST_PERIODS = 1000


class Scoring(Reading, total=False):
    """How to read a log, and which metrics to take."""

    k: int | Sequence[int]
    negatives: int | None
    min_history: int
    max_targets: int | None


class Learning(Scoring, total=False):
    """How to read a log, what to learn from it, and which metrics to take."""

    target: str | int | Sequence[str | int] | None
    min_value: float | None
    ties: str
    repeats: str
    two_sided: bool
    same_population: bool


class Splitting(Learning, total=False):
    """All of that, and how to divide the log."""

    split: str
    cuts: Sequence[Any] | None
    refit: bool


def parse_options(options: Mapping[str, Any], accepted: type) -> tuple[ReadOptions, Protocol]:
    """`accepted` is one of the classes above, or `Reading`."""
    given = {name: _checked(name, value, accepted.__annotations__) for name, value in options.items()}
    reading = ReadOptions(**{name: given.pop(name) for name in given.keys() & Reading.__annotations__})
    if given.get("cuts") is not None:
        cuts = given["cuts"].split(",") if isinstance(given["cuts"], str) else given["cuts"]
        given["cuts"] = tuple(map(reading.parse_time, cuts))
    if given.get("target") is not None:
        types = [given["target"]] if isinstance(given["target"], str | int) else given["target"]
        given["target"] = tuple(map(str, types))
    if "k" in given:
        given["k"] = (given["k"],) if isinstance(given["k"], int) else tuple(dict.fromkeys(given["k"]))
    return reading, Protocol(**given)


def with_rules(protocol: Protocol, rules: Rules) -> Protocol:
    return replace(protocol, rules=rules) if rules.active else protocol


def _checked(name: str, value: Any, types: Mapping[str, Any]) -> Any:
    """The value as its declared type, so that a NumPy number, say, can be written to the model file."""
    if name not in types:
        raise unknown_name("option", name, types)
    try:
        return TypeAdapter(types[name]).validate_python(value.tolist() if _is_numbers(value) else value)
    except ValidationError as error:
        raise EnsueError(f"Cannot use {name}={value!r}: {error.errors()[0]['msg']}.") from None


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"


def start_run(
    seed: int, device: str, time_limit: float | None, callback: Callback, checkpoints: Path | None = None
) -> Run:
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
        raise EnsueError("--time-limit must be a number of seconds above 0.")
    if not _is_seed(seed):
        raise EnsueError("--seed must be a whole number from 0 up.")
    chosen = processes.choose_device(device)
    processes.join(chosen)
    return Run(int(seed), chosen, time.monotonic() + (time_limit or math.inf), callback, checkpoints)


def parse_seeds(seeds: Iterable[int] | None, seed: int) -> list[int]:
    """The seeds of a comparison, each once."""
    if seeds is None:
        return [seed]
    if seed != 0:
        raise EnsueError("Give --seed or --seeds, not both.")
    given = list(seeds) if isinstance(seeds, Iterable) else []
    if not given or not all(map(_is_seed, given)):
        raise EnsueError("--seeds takes whole numbers from 0 up, such as 0,1,2.")
    return list(dict.fromkeys(map(int, given)))


def parse_periods(every: str | timedelta, periods: int) -> int:
    """The length of a backtest's periods, in nanoseconds."""
    if not isinstance(periods, int | np.integer) or not 1 <= periods <= _MOST_PERIODS:
        raise EnsueError(f"--periods must be a whole number from 1 to {_MOST_PERIODS:,}.")
    return parse_duration(f"{round(every.total_seconds())}s" if isinstance(every, timedelta) else str(every), "--every")


def _is_seed(value: object) -> bool:
    return isinstance(value, int | np.integer) and 0 <= int(value) < 2**63
