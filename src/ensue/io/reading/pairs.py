"""What a request can name in a file or table: pairs of user and item, and a history of events."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ensue.errors import EnsueError
from ensue.io.database import Database, literal
from ensue.io.reading.id_column import id_expression
from ensue.io.reading.lists import read_id_list
from ensue.io.reading.names import listing, plain, usual_columns
from ensue.io.reading.options import ReadOptions
from ensue.io.reading.sources import opened
from ensue.io.reading.table import Table, first_row
from ensue.io.reading.time_column import read_times, time_expression

_DETAILS = ("type", "value", "time")


def read_roles(
    source: Any, required: Sequence[str], optional: Sequence[str] = (), reading: ReadOptions | None = None
) -> dict[str, list[Any]]:
    """The columns that play these roles: "time" as NumPy times, and any other as text. `required` allow no blank."""
    reading = reading or ReadOptions()
    result: dict[str, list[Any]] = {}
    with opened(source, required) as (database, tables):
        for table in tables:
            columns = _columns_of(table, required, optional, reading)
            if result and result.keys() != columns.keys():
                raise EnsueError(f"{table.label} has other columns than {tables[0].label}. Give them the same ones.")
            for role, values in _read(database, table, columns, required, reading).items():
                result.setdefault(role, []).extend(values)
    return result


def items_by_user(source: Any, reading: ReadOptions | None = None) -> dict[str, list[str]]:
    pairs = read_roles(source, ("user", "item"), reading=reading)
    items: dict[str, list[str]] = {}
    for user, item in zip(pairs["user"], pairs["item"], strict=True):
        items.setdefault(user, []).append(item)
    return items


def read_ids_or_pairs(text: str, pairs: bool, reading: ReadOptions | None) -> list[str] | dict[str, list[str]]:
    """The ids in a,b,c or @FILE. With `pairs`, a file with a user and an item column gives items by user."""
    if pairs and text.startswith("@") and _has_columns(text[1:], ("user", "item"), (), reading):
        return items_by_user(text[1:], reading)
    return read_id_list(text)


def read_events(source: Any, reading: ReadOptions) -> list[dict[str, Any]]:
    """Each row's item, with whichever of type, value and time the table has."""
    columns = read_roles(source, ("item",), _DETAILS, reading)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_history(text: str, reading: ReadOptions) -> list[Any]:
    """Ids as a,b,c or in @FILE; or events, as a JSON list or as @FILE with an item and a type, value or time column."""
    if text.startswith("@") and _has_columns(text[1:], ("item",), _DETAILS, reading):
        return read_events(text[1:], reading)
    if not text.lstrip().startswith("[") or not ("{" in text or '"' in text):
        return read_id_list(text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        example = '[{"item": "a", "type": "view"}, "b"]'
        raise EnsueError(f"Cannot read --history as JSON ({error}). Write it as {example}, or as a,b,c.") from None


def _has_columns(path: str, required: Sequence[str], one_of: Sequence[str], reading: ReadOptions | None) -> bool:
    """A plain list of ids need not be a table at all, and its own reader reports whatever else is wrong."""
    with suppress(EnsueError), opened(Path(path), required) as (_, tables):
        columns = _columns_of(tables[0], required, one_of, reading or ReadOptions())
        return not one_of or len(columns) > len(required)
    return False


def _columns_of(table: Table, required: Sequence[str], optional: Sequence[str], reading: ReadOptions) -> dict[str, int]:
    """A role's column has the role's own name, or the name that it had in the log, or a usual one."""
    names, columns = [plain(name) for name in table.names], dict[str, int]()
    for role in (*required, *optional):
        own_names = (role, plain(str(getattr(reading, role) or role)))
        found = [names.index(name) for name in own_names if name in names][:1]
        if not found and role in ("user", "item", "time"):
            found = usual_columns(table, role, tuple(columns.values()))
        if table.named and len(found) == 1:
            columns[role] = found[0]
        elif role in required:
            header = f"Its columns are: {listing(table)}" if table.named else "It has no header"
            raise EnsueError(f"{table.label} needs a column named '{role}'. {header}.")
    return columns


def _read(
    database: Database, table: Table, columns: dict[str, int], required: Sequence[str], reading: ReadOptions
) -> dict[str, list[Any]]:
    cells = {role: f"CAST(c{index} AS VARCHAR)" for role, index in columns.items()}
    cells |= {role: id_expression(database, table, columns[role])[0] for role in ("user", "item") if role in columns}
    if "time" in columns:
        cells["time"] = time_expression(f"c{columns['time']}", table.types[columns["time"]])
    selected = ", ".join(f'{cell} AS "{role}"' for role, cell in cells.items())
    rows = database.create("TABLE", f"SELECT {selected}, {literal(table.label)} AS label, line FROM {table.relation}")
    for role in cells:
        is_needed = role in required or role == "time"
        if is_needed and (blank := first_row(database, rows, "NULL", f'"{role}" IS NULL')):
            raise EnsueError(f"{blank[0]}: the {role} is blank. Fill it in, or remove the row.")
    result = {role: [row[0] for row in database.rows(f'SELECT "{role}" FROM {rows}')] for role in cells}
    if result.get("time"):
        result["time"] = list(reading.as_in_the_log(partial(read_times, database, rows))[0].astype("datetime64[ns]"))
    return result
