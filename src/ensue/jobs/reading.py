"""Reading a job's inputs, with notes on what was guessed and left out."""

from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from ensue.core.log import Log
from ensue.errors import EnsueError
from ensue.io.reading import ReadOptions, read_log, read_titles
from ensue.io.reading.names import NoColumn, flag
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
    type: str | int | None
    value: str | int | None
    encoding: str | None
    null: str | None


def read_noted(source: Any, reading: ReadOptions, watcher: Watcher, titles: Any = None) -> Log:
    """The log with any separate titles. Rows that were left out are noted."""
    extra = {} if titles is None else read_titles(titles)
    log = read_log(source, reading)
    if log.skipped:
        watcher.note("Skipped rows: " + ", ".join(f"{count:,} {cause}" for cause, count in log.skipped.items()) + ".")
    if "value" in log.fields and (blank := np.isnan(log.fields["value"]).sum()):
        watcher.note(f"{blank:,} events have a blank value. They are history, and reach no --min-value.")
    return replace(log, titles=log.titles | extra) if extra else log


def read_later(source: Any, given: ReadOptions, fitted: ReadOptions, watcher: Watcher) -> Log:
    """A later log, read with the fit's options wherever none are given. A column that it lacks is looked for afresh."""
    kept = {name: value for name, value in vars(fitted).items() if value is not None and getattr(given, name) is None}
    described, lacking = ", ".join(f"{name}={value!r}" for name, value in kept.items()), []
    while True:
        try:
            log = read_noted(source, replace(given, **kept), watcher)
            break
        except EnsueError as error:
            role = next((name for name in kept if isinstance(error, NoColumn) and error.option == flag(name)), None)
            if role is None:
                raise EnsueError(f"{error} (From the fit: {described}.)" if described else str(error)) from None
            lacking.append((role, kept.pop(role)))
    if kept:
        watcher.note(f"Read as in the fit: {', '.join(f'{name}={value!r}' for name, value in kept.items())}.")
    for role, name in lacking:
        instead = f", so {log.columns[role]!r} is read as the {role}" if role in log.columns else ""
        watcher.note(f"This log lacks the fit's column {name!r}{instead}.")
    return log
