"""A table of impressions: item, time, the user if known, and any of request, position, propensity and clicked."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ensue.callback import Callback
from ensue.data.arrays import changes, pack
from ensue.data.ids import UNKNOWN, Ids
from ensue.data.impressions import NOT_STATED, Impressions
from ensue.errors import EnsueError
from ensue.io.database import Database, literal
from ensue.io.locations import describe
from ensue.io.reading.columns import find_roles
from ensue.io.reading.id_column import encode, encode_ids, id_expression, text_expression
from ensue.io.reading.names import plain, usual_columns
from ensue.io.reading.numbers import number_expression
from ensue.io.reading.options import ReadOptions
from ensue.io.reading.sources import opened
from ensue.io.reading.table import Table, first_row, shown, unless_missing
from ensue.io.reading.time_column import read_times, time_expression

_NAMES = {
    "request": ("request", "requestid", "listid", "slateid", "impressionid"),
    "position": ("position", "rank", "pos", "slot"),
    "propensity": ("propensity", "propensityscore", "pscore"),
    "clicked": ("clicked", "click", "isclick", "isclicked"),
}
# For each column of numbers: what it may hold in SQL, and in words.
_VALID = {
    "position": ("number BETWEEN 0 AND 1e6 AND number = floor(number)", "a whole number from 1 to 1,000,000"),
    "propensity": ("number > 0 AND number <= 1", "a probability above 0 and at most 1"),
    "clicked": ("number >= 0 AND isfinite(number)", "1 or 0, true or false"),
}


def read_impressions(
    source: Any, reading: ReadOptions, callback: Callback, context: Sequence[str] = ()
) -> Impressions | None:
    """In the order of the rows; None if there are none. `reading` is how the events were read."""
    if not reading.clock:
        raise EnsueError("Impressions and events are put in order by time, so they cannot go with --time-col none.")
    with opened(source, reading.column_names, reading) as (database, tables):
        roles = [_roles(table, reading, context) for table in tables]
        queries = [_query(database, table, own, context) for table, own in zip(tables, roles, strict=True)]
        table = database.create("TABLE", queries[0])
        for query in queries[1:]:
            database.rows(f"INSERT INTO {table} BY NAME {query}")
        rows = database.create("VIEW", f"SELECT * RENAME (position AS place), rowid AS position FROM {table}")
        if not database.first(f"SELECT 1 FROM {rows}"):
            callback.note(f"There are no impressions in {describe(source)}: it has a header and no rows.")
            return None
        impressions = _impressions(database, rows, reading, context, callback)
        (is_named,) = database.arrays(f'SELECT coalesce(request, "user") IS NOT NULL FROM {rows}')
    used = ", ".join(f"{role} {shown(tables[0].names[index])}" for role, index in roles[0].items())
    callback.note(f"Read {len(impressions):,} impressions: {used}.")
    if lacking := [name for name in context if f"context {name}" not in roles[0]]:
        callback.note(f"The impressions lack the context {', '.join(map(shown, lacking))}, so theirs is blank.")
    is_copy = _copies(impressions) & is_named
    if not is_copy.any():
        return impressions
    callback.note(f"Skipped {is_copy.sum():,} impressions that repeat an earlier row.")
    return impressions.take(~is_copy)


def _roles(table: Table, reading: ReadOptions, context: Sequence[str]) -> dict[str, int]:
    roles = find_roles(table, ("item", "time"), ("user", "visitor"), reading)
    if reading.visitor is None and (visitors := usual_columns(table, "visitor", list(roles.values()))):
        roles["visitor"] = visitors[0]
    names = [plain(name) for name in table.names]
    wanted = _NAMES | {f"context {name}": (plain(name),) for name in context}
    for role, usual in wanted.items():
        if found := [names.index(name) for name in usual if name in names]:
            roles[role] = found[0]
    return roles


def _query(database: Database, table: Table, roles: dict[str, int], context: Sequence[str]) -> str:
    def cell(role: str) -> str:
        if role not in roles:
            return "CAST(NULL AS VARCHAR)"
        index = roles[role]
        if role in _VALID:
            return unless_missing(f"c{index}")
        expression = id_expression if role in ("user", "item", "visitor") else text_expression
        return expression(database, table, index)[0]

    cells = {role: cell(role) for role in ("item", *_NAMES)}
    cells["user"] = f"coalesce({cell('user')}, {cell('visitor')})"
    cells["time"] = time_expression(f"c{roles['time']}", table.types[roles["time"]])
    cells |= {f"context {number}": cell(f"context {name}") for number, name in enumerate(context)}
    selected = ", ".join(f'{value} AS "{role}"' for role, value in cells.items())
    return f"SELECT {selected}, {literal(table.label)} AS label, line FROM {table.relation}"


def _impressions(
    database: Database, rows: str, reading: ReadOptions, names: Sequence[str], callback: Callback
) -> Impressions:
    for role in ("item", "time"):
        if blank := first_row(database, rows, "NULL", f"{role} IS NULL"):
            raise EnsueError(f"{blank[0]}: the impression has no {role}. Fill it in, or remove the row.")
    time, _ = reading.as_in_the_log(partial(read_times, database, rows))
    item, items = encode_ids(database, rows, "item")
    user, users = encode(database, rows, """coalesce("user", '')""")
    if not users[0]:  # the texts are sorted
        user += UNKNOWN
        del users[0]
    named, _ = encode(database, rows, "coalesce('#' || request, CAST(time AS VARCHAR))")
    position = _numbers(database, rows, "place", "position")
    if (position == 0).any():
        position += 1
        callback.note("The impressions' positions count from 0, and were read as from 1.")
    clicks = _numbers(database, rows, "clicked", "clicked")
    marks_clicks_only = (clicks > 0).any() and not (clicks == 0).any()
    context = {}
    for number, name in enumerate(names):
        codes, texts = encode(database, rows, f"""coalesce("context {number}", '')""")
        context[name] = np.array(texts, dtype=object)[codes]
    return Impressions(
        user,
        item,
        time,
        request=np.unique(pack(named, user), return_inverse=True)[1],
        position=np.nan_to_num(position).astype(np.int32),
        propensity=_numbers(database, rows, "propensity", "propensity"),
        clicked=np.where(np.isnan(clicks), 0 if marks_clicks_only else NOT_STATED, clicks > 0).astype(np.int8),
        users=Ids(users),
        items=Ids(items),
        context=context,
    )


def _numbers(database: Database, rows: str, column: str, role: str) -> np.ndarray:
    """float64, with NaN for a blank."""
    number = number_expression("cell")
    if role == "clicked":
        number = f"coalesce({number}, CAST(TRY_CAST(cell AS BOOLEAN) AS DOUBLE))"
    cells = f"(SELECT *, {number} AS number FROM (SELECT {column} AS cell, label, line FROM {rows}))"
    condition, words = _VALID[role]
    if bad := first_row(database, cells, "cell", f"cell IS NOT NULL AND NOT coalesce({condition}, false)"):
        raise EnsueError(f"{bad[0]}: the {role} {shown(bad[1])} must be {words}. Correct it, or leave it blank.")
    return database.arrays(f"SELECT coalesce(CAST(number AS DOUBLE), CAST('nan' AS DOUBLE)) FROM {cells}")[0]


def _copies(impressions: Impressions) -> np.ndarray:
    """The rows that agree with another in request, item, time and position. One with a click stays."""
    keys = impressions.position, impressions.time, pack(impressions.request, impressions.item)
    order = np.lexsort((-impressions.clicked, *keys))
    is_copy = np.empty(len(order), dtype=bool)
    is_copy[order] = ~changes(*(key[order] for key in keys))
    return is_copy
