"""The newest statement wins: between a catalogue file and a live change of the same cell, the later one holds."""

import glob
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ensue.data.catalogue import Catalogue
from ensue.data.clock import SECOND
from ensue.data.events import Side
from ensue.data.ids import UNKNOWN
from ensue.io.catalogues.naming import settled_names, title_column
from ensue.io.copying import objects_at
from ensue.io.locations import is_bucket, is_url
from ensue.storage.live import Row


def date_of(source: Any) -> int:
    """When a table's files were last modified, in nanoseconds. A table in memory or a database dates from now."""
    now = time.time_ns()
    names = source if isinstance(source, list | tuple) else [source]
    times = [each for name in names if isinstance(name, str | os.PathLike) for each in _modified(os.fspath(name))]
    return min(now, max(times, default=now))


def _modified(name: str) -> list[int]:
    """Of the files of a file, a folder, a glob, or FILE#SHEET."""
    if is_url(name):
        return [int(entry.modified * SECOND) for entry in objects_at(name)] if is_bucket(name) else []
    matches = map(Path, [name, name.rpartition("#")[0] or name, *glob.glob(name, recursive=True)])  # noqa: PTH207
    return [path.stat().st_mtime_ns for match in matches for path in (match, *match.rglob("*")) if path.is_file()]


def dated(catalogue: Catalogue, date: int) -> Catalogue:
    return replace(catalogue, dates=dict.fromkeys(catalogue.columns, np.full(len(catalogue), date, dtype=np.int64)))


def newer_rows(
    catalogue: Catalogue | None, side: Side, rows: Sequence[Row], times: Sequence[Mapping[str, int]]
) -> list[Row]:
    """Live changes, less the cells that a later file has stated. `times` has each cell's own time."""
    if catalogue is None or not catalogue.dates:
        return list(rows)
    column_dates = {name: catalogue.dates.get(_column_of(name, catalogue)) for name in set().union(*rows) - {side}}
    places = catalogue.ids.encode([row[side] for row in rows])

    def is_outdated(name: str, place: int, changed: int) -> bool:
        dates = column_dates.get(name)
        return dates is not None and place != UNKNOWN and changed < dates[place]

    newer = []
    for row, row_times, place in zip(rows, times, places, strict=True):
        cells = {name: value for name, value in row.items() if not is_outdated(name, place, row_times[name])}
        if len(cells) > 1 or place == UNKNOWN:
            newer.append(cells)
    return newer


def _column_of(name: str, catalogue: Catalogue) -> str:
    names = settled_names([name], catalogue)
    return catalogue.title if catalogue.title and title_column(names, catalogue) else names[0]
