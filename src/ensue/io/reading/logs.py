"""From tables to a `Log`: which rows, what was left out, and what was guessed."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from ensue import limits
from ensue.data.clock import SECOND
from ensue.data.events import SIDES
from ensue.data.identity import copies
from ensue.data.ids import Ids
from ensue.data.log import Log
from ensue.errors import EnsueError
from ensue.io.database import Database, literal
from ensue.io.reading.feedback_columns import read_types, read_values, suggestion
from ensue.io.reading.id_column import (
    encode_ids,
    event_key_expression,
    has_whole_floats,
    id_expression,
    text_expression,
)
from ensue.io.reading.nested import with_paths
from ensue.io.reading.numbers import SHORTENED
from ensue.io.reading.options import ReadOptions
from ensue.io.reading.paths import describe
from ensue.io.reading.roles import choose_columns, date_and_clock, likely_column, may_be_used
from ensue.io.reading.sources import opened
from ensue.io.reading.table import Table, all_match, first_cells, unless_missing
from ensue.io.reading.time_column import read_times, time_expression
from ensue.io.reading.where import with_condition

FIELDS = ("type", "value")
MAX_NOTES = 5  # a folder may have the same fault in every file


class NoEvents(EnsueError):
    """The log is well formed, and has no rows."""


@dataclass(frozen=True)
class ReadLog:
    log: Log
    notes: list[str]  # what was guessed
    suggestions: list[str]  # for columns that look like types or values, and were not asked for


@dataclass(frozen=True)
class _Part:
    """One table, as a view with a column for each role and the `cause` of leaving a row out."""

    view: str
    columns: dict[str, str]
    likely: dict[str, str]  # columns that stand in the view as "type" or "value" only to be suggested
    integer: dict[str, bool]
    notes: list[str]


def read_log(source: Any, options: ReadOptions = ReadOptions()) -> Log:  # noqa: B008 (it is frozen)
    """The events of a path, folder, glob, list of paths, or pandas, Polars or Arrow table, in the order of its rows."""
    return read_with_notes(source, options).log


def read_with_notes(source: Any, options: ReadOptions) -> ReadLog:
    with opened(source, options.column_names, options, partial(may_be_used, options)) as (database, tables):
        parts = [_part(database, table, options) for table in tables]
        rows = _joined(database, parts)
        events, skipped = _count(database, rows, tables, describe(source))
        rows = database.create("VIEW", f"FROM {rows}" + (" WHERE cause IS NULL" if skipped else ""))
        log = _log(database, rows, events, parts, options, skipped)
        log = log.without(copies(log, _file_starts(database, tables, parts)), "copies")
        suggestions = [suggestion(database, rows, role, name) for role, name in parts[0].likely.items()]
    notes = [note for part in parts for note in part.notes]
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"There are {len(notes) - MAX_NOTES:,} more such notes on the other files."]
    return ReadLog(log, notes, [each for each in suggestions if each])


def _log(
    database: Database, rows: str, events: int, parts: list[_Part], options: ReadOptions, skipped: dict[str, int]
) -> Log:
    settled = asdict(options)
    if options.clock:
        time, settled["time_format"] = read_times(database, rows, options.time_unit, options.time_format)
    else:
        time = np.arange(events, dtype=np.int64) * SECOND
    (user, users), (item, items) = (encode_ids(database, rows, side) for side in SIDES)
    keys = None
    if any("event_id" in part.columns for part in parts):
        (keys,) = database.arrays(f"SELECT CAST({event_key_expression('event_id')} AS UBIGINT) FROM {rows}")
    fields: dict[str, np.ndarray] = {}
    types: tuple[str, ...] = ()
    if options.reads("type"):
        fields["type"], types = read_types(database, rows)
    if options.reads("value"):
        fields["value"] = read_values(database, rows)
    first = parts[0]
    return Log(
        user,
        item,
        time,
        Ids(users, first.integer["user"]),
        Ids(items, first.integer["item"]),
        clock=options.clock,
        titles=_titles(database, rows) if options.reads("title") else {},
        skipped=skipped,
        columns={role: first.columns[role] for role in (*SIDES, "time", *FIELDS) if role in first.columns},
        event_keys=keys,
        settled=settled,
        fields=fields,
        types=types,
    )


def _part(database: Database, table: Table, options: ReadOptions) -> _Part:
    table = with_paths(database, table, options.column_names)
    split = date_and_clock(database, table) if options.time is None else None
    required: list[str] = [*SIDES, "time"] if options.clock and not split else list(SIDES)
    chosen = choose_columns(database, table, options, required)
    columns = {role: table.names[index] for role, index in chosen.items()}
    values = dict.fromkeys(("time", "title", "event_id", *FIELDS), "CAST(NULL AS VARCHAR)")
    integer, likely, notes = {}, {}, list(table.notes)
    for role, index in chosen.items():
        values[role], whole = _expression(database, table, role, index)
        integer[role] = whole and table.frame
        if role in SIDES and has_whole_floats(database, table, index):
            notes.append(f"Every {role} in {table.label} is written like 7.0, and was read like 7.")
        if role == "time" and table.trimmed and all_match(SHORTENED, cells := first_cells(database, table, index)):
            notes.append(
                f"The times in {table.label} are written like {cells[0]}, as a spreadsheet shortens them, so their "
                "last digits and the order of events are lost. Use the export itself, not a copy saved from there."
            )
    for role in FIELDS:
        if getattr(options, role) is None:
            found = likely_column(database, table, role, list(chosen.values()))
            if found is not None:
                values[role] = f"CAST(c{found} AS VARCHAR)"
                likely[role] = table.names[found] if table.named else str(found + 1)
    if split:
        values["time"] = " || ' ' || ".join(f"CAST(c{index} AS VARCHAR)" for index in split)
        columns["time"] = " + ".join(table.names[index] for index in split)
    needed = [role for role in (*SIDES, "time", "type") if role in columns]
    causes = [f"WHEN {values[role]} IS NULL THEN 'blank {role}'" for role in needed]
    if options.where is not None:
        table = with_condition(database, table, options.where)
        causes.insert(0, f"WHEN NOT c{len(table.names) - 1} THEN 'left out by --where'")
    selected = ", ".join(f'{value} AS "{role}"' for role, value in values.items())
    query = f"SELECT {selected}, CASE {' '.join(causes)} END AS cause, {literal(table.label)} AS label, line"
    return _Part(database.create("VIEW", f"{query} FROM {table.relation}"), columns, likely, integer, notes)


def _expression(database: Database, table: Table, role: str, index: int) -> tuple[str, bool]:
    """SQL for a column in its role, and whether it holds integer ids."""
    if role == "time":
        return time_expression(f"c{index}", table.types[index]), False
    if role == "value":
        return unless_missing(f"CAST(c{index} AS INTEGER)" if table.types[index] == "BOOLEAN" else f"c{index}"), False
    if role in ("title", "event_id"):
        return text_expression(database, table, index)
    return id_expression(database, table, index)


def _joined(database: Database, parts: list[_Part]) -> str:
    """All rows, with a rising `position`."""
    if len(parts) == 1:
        return database.create("VIEW", f"SELECT *, line AS position FROM {parts[0].view}")
    queries = [f"SELECT * REPLACE (CAST(time AS VARCHAR) AS time) FROM {part.view}" for part in parts]
    joined = database.create("TABLE", queries[0])
    for query in queries[1:]:
        database.rows(f"INSERT INTO {joined} BY NAME {query}")
    return database.create("VIEW", f"SELECT *, rowid AS position FROM {joined}")


def _count(database: Database, rows: str, tables: list[Table], label: str) -> tuple[int, dict[str, int]]:
    """The number of events, and of the rows left out for each cause."""
    causes = dict(database.rows(f"SELECT cause, count(*) FROM {rows} GROUP BY cause ORDER BY cause"))
    events = causes.pop(None, 0)
    skipped = dict(sum((Counter(table.skipped) for table in tables), Counter(causes)))
    if not events and not skipped:
        raise NoEvents(f"There are no events in {label}: it has a header and no rows. Check the export that made it.")
    if not events:
        counts = ", ".join(f"{cause}: {count:,}" for cause, count in skipped.items())
        raise EnsueError(f"Every row of {label} was skipped ({counts}). Check the columns and any --where.")
    if events > limits.MAX_EVENTS:
        raise EnsueError(f"The log has {events:,} events; the limit is {limits.MAX_EVENTS:,}. Keep fewer with --where.")
    return events, skipped


def _file_starts(database: Database, tables: list[Table], parts: list[_Part]) -> list[int]:
    """The number of events before each file."""
    if len(tables) == len(tables[0].starts) == 1:
        return [0]
    starts, before = [], 0
    for table, part in zip(tables, parts, strict=True):
        (lines,) = database.arrays(f"SELECT line FROM {part.view} WHERE cause IS NULL")
        starts += (before + np.searchsorted(lines, table.starts)).tolist()
        before += len(lines)
    return starts


def _titles(database: Database, rows: str) -> dict[str, str]:
    """Each item's title in the last row that gives one."""
    latest = f"SELECT item, arg_max(title, position) FROM {rows} WHERE title IS NOT NULL GROUP BY item ORDER BY item"
    return dict(database.rows(latest))
