"""From tables to a `Log`: which columns, which rows, and what was left out."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ensue import limits
from ensue.core.clock import SECOND
from ensue.core.ids import Ids
from ensue.core.log import Log
from ensue.errors import EnsueError
from ensue.io.database import Database, literal
from ensue.io.reading.feedback_columns import read_types, read_values
from ensue.io.reading.id_column import encode_ids, event_key_expression, id_expression
from ensue.io.reading.names import find_column, flag, listing, plain
from ensue.io.reading.options import ReadOptions
from ensue.io.reading.sources import describe, opened
from ensue.io.reading.table import Table, shown, unless_missing
from ensue.io.reading.time_column import read_times, time_expression
from ensue.io.reading.where import with_condition

SIDES = ("user", "item")
SAMPLE_ROWS = 100


@dataclass(frozen=True)
class _Part:
    """One table, as a view with a column for each role and the `cause` of leaving a row out."""

    view: str
    columns: dict[str, str]
    integer: dict[str, bool]


def _all_match(database: Database, table: Table, index: int, pattern: str, least: int = 1) -> bool:
    """Whether the first values of a column, of which there must be `least`, all match."""
    head = f"SELECT CAST(c{index} AS VARCHAR) AS cell FROM {table.relation} WHERE cell IS NOT NULL LIMIT {SAMPLE_ROWS}"
    count, matches = database.first(f"SELECT count(*), count_if(regexp_full_match(cell, '{pattern}')) FROM ({head})")
    return count == matches and count >= least


def _date_and_clock(database: Database, table: Table) -> tuple[int, int] | None:
    """The columns of a time that is split in two, as in 2024-03-05 and 10:00."""
    names = [plain(name) for name in table.names]
    for index, name in enumerate(names):
        date = name.removesuffix("time") + "date"
        if name.endswith("time") and date in names and _all_match(database, table, index, r"\d\d?:\d\d.*"):
            return names.index(date), index
    return None


def _by_position(database: Database, table: Table, options: ReadOptions) -> dict[str, int]:
    """Without a header: user, item, time, or user, item, rating, time."""
    width = len(table.names)
    if width == 4 and options.time is None:
        long = [_all_match(database, table, index, r".{8,}") for index in (2, 3)]
        if long == [True, False]:  # the fourth column looks less like a time than the third
            return {"user": 0, "item": 1}
    if width == 3 and _all_match(database, table, 2, r"[0-5](\.[05])?", least=SAMPLE_ROWS):  # ratings, not times
        return {"user": 0, "item": 1}
    if width in (3, 4):
        return {"user": 0, "item": 1, "time": width - 1}
    return {"user": 0, "item": 1} if width == 2 else {}


def _choose_columns(database: Database, table: Table, options: ReadOptions, required: list[str]) -> dict[str, int]:
    chosen: dict[str, int] = {}
    roles = [*required, *(role for role in ("title", "type", "value") if getattr(options, role) is not None)]
    if options.event_ids:
        roles.append("event_id")
    positions = {} if table.named else _by_position(database, table, options)
    for role in sorted(roles, key=lambda role: getattr(options, role) is None):  # columns that were given come first
        taken = [chosen[other] for other in required if other in chosen]
        index = find_column(table, role, getattr(options, role), taken)
        if index is None and positions.get(role) not in taken:
            index = positions.get(role)
        if index is not None:
            if role in required and index in taken:
                raise EnsueError(f"The column {shown(table.names[index])} is given twice. Check {flag(role)}.")
            chosen[role] = index
    if missing := [role for role in required if role not in chosen]:
        found = f"Its columns are: {listing(table)}." if table.named else "It has no header."
        clockless = " For a log without a clock, give --time-col none." if "time" in missing else ""
        raise EnsueError(
            f"Cannot tell which column of {table.label} holds the {' or the '.join(missing)}. {found} "
            f"Give {' and '.join(map(flag, missing))}, as a name or a position from 1 to {len(table.names)}.{clockless}"
        )
    return chosen


def _part(database: Database, table: Table, options: ReadOptions) -> _Part:
    split = _date_and_clock(database, table) if options.time is None else None
    required = [*SIDES, "time"] if options.clock and not split else list(SIDES)
    chosen = _choose_columns(database, table, options, required)
    columns = {role: table.names[index] for role, index in chosen.items()}
    values = dict.fromkeys(("time", "title", "event_id", "type", "value"), "CAST(NULL AS VARCHAR)")
    integer = {}
    for role, index in chosen.items():
        if role == "time":
            values[role] = time_expression(f"c{index}", table.types[index])
        elif role == "value":
            values[role] = unless_missing(f"c{index}")
        else:
            values[role], whole = id_expression(database, table, index)
            integer[role] = whole and table.frame
    if split:
        values["time"] = " || ' ' || ".join(f"CAST(c{index} AS VARCHAR)" for index in split)
        columns["time"] = " + ".join(table.names[index] for index in split)
    causes = [
        f"WHEN {values[role]} IS NULL THEN 'blank {role}'" for role in (*SIDES, "time", "type") if role in columns
    ]
    if options.where is not None:
        table = with_condition(database, table, options.where)
        causes.insert(0, "WHEN NOT wanted THEN 'left out by --where'")
    selected = ", ".join(f'{value} AS "{role}"' for role, value in values.items())
    query = f"SELECT {selected}, CASE {' '.join(causes)} END AS cause, {literal(table.label)} AS label, line"
    return _Part(database.create("VIEW", f"{query} FROM {table.relation}"), columns, integer)


def _joined(database: Database, parts: list[_Part]) -> str:
    if len(parts) == 1:
        return parts[0].view
    queries = [f"SELECT * REPLACE (CAST(time AS VARCHAR) AS time) FROM {part.view}" for part in parts]
    joined = database.create("TABLE", queries[0])
    for query in queries[1:]:
        database.rows(f"INSERT INTO {joined} BY NAME {query}")
    return joined


def _count(database: Database, rows: str, tables: list[Table], label: str) -> tuple[int, dict[str, int]]:
    """The number of events, and of the rows left out for each cause."""
    causes = dict(database.rows(f"SELECT cause, count(*) FROM {rows} GROUP BY cause ORDER BY cause"))
    events = causes.pop(None, 0)
    skipped = dict(sum((Counter(table.skipped) for table in tables), Counter(causes)))
    if not events and not skipped:
        raise EnsueError(f"There are no events in {label}: it has a header and no rows. Check the export that made it.")
    if not events:
        counts = ", ".join(f"{cause}: {count:,}" for cause, count in skipped.items())
        raise EnsueError(f"Every row of {label} was skipped ({counts}). Check the columns and any --where.")
    if events > limits.MAX_EVENTS:
        raise EnsueError(f"The log has {events:,} events; the limit is {limits.MAX_EVENTS:,}. Keep fewer with --where.")
    return events, skipped


def _titles(database: Database, rows: str) -> dict[str, str]:
    """Each item's title in the last row that gives one."""
    titled = f"SELECT item, title, row_number() OVER () AS position FROM {rows} WHERE title IS NOT NULL"
    return dict(database.rows(f"SELECT item, arg_max(title, position) FROM ({titled}) GROUP BY item ORDER BY item"))


def _is_shared(keys: np.ndarray, user: np.ndarray, item: np.ndarray) -> bool:
    """Whether one id stands on rows of different users or items, as a checkout's does, and so names no single event."""
    order = np.argsort(keys)
    keys, user, item = keys[order], user[order], item[order]
    return bool(((keys[1:] == keys[:-1]) & (keys[1:] > 0) & ((user[1:] != user[:-1]) | (item[1:] != item[:-1]))).any())


def read_log(source: Any, options: ReadOptions = ReadOptions()) -> Log:  # noqa: B008 (it is frozen)
    """The events of a path, folder, glob, list of paths, or pandas, Polars or Arrow table, in the order of its rows."""
    with opened(source, options.column_names) as (database, tables):
        parts = [_part(database, table, options) for table in tables]
        rows = _joined(database, parts)
        events, skipped = _count(database, rows, tables, describe(source))
        rows = database.create("VIEW", f"FROM {rows}" + (" WHERE cause IS NULL" if skipped else ""))
        settled = asdict(options)
        if options.clock:
            time, settled["time_format"] = read_times(database, rows, options.time_unit, options.time_format)
        else:
            time = np.arange(events, dtype=np.int64) * SECOND
        (user, users), (item, items) = (encode_ids(database, rows, side) for side in SIDES)
        keys = None
        if any("event_id" in part.columns for part in parts):
            (keys,) = database.arrays(f"SELECT CAST({event_key_expression('event_id')} AS UBIGINT) FROM {rows}")
            if options.event_id is None and _is_shared(keys, user, item):
                keys, settled["event_id"] = None, "none"
        fields, types = {}, ()
        if options.type is not None:
            fields["type"], types = read_types(database, rows)
        if options.value is not None:
            fields["value"] = read_values(database, rows)
        return Log(
            user,
            item,
            time,
            Ids(users, parts[0].integer["user"]),
            Ids(items, parts[0].integer["item"]),
            clock=options.clock,
            titles=_titles(database, rows) if options.title is not None else {},
            skipped=skipped,
            columns={
                role: parts[0].columns[role] for role in (*SIDES, "time", "type", "value") if role in parts[0].columns
            },
            event_keys=keys,
            settled=settled,
            fields=fields,
            types=types,
        )
