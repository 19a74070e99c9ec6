"""The smaller inputs: titles, batches of requests, and lists of ids."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ensue.data.events import Side
from ensue.data.ids import as_text
from ensue.errors import EnsueError
from ensue.io.database import Database, literal
from ensue.io.reading.id_column import id_expression, text_expression
from ensue.io.reading.names import USUAL, listing, plain, usual_columns
from ensue.io.reading.options import ReadOptions
from ensue.io.reading.paths import describe
from ensue.io.reading.sources import is_parquet, opened, read_text
from ensue.io.reading.table import Table, first_row, shown
from ensue.io.reading.time_column import read_times, time_expression


@dataclass(frozen=True)
class Queries:
    """A batch of requests, in the order of the input's rows."""

    side: Side  # who asks
    ids: list[str]
    times: np.ndarray | None  # int64 nanoseconds


def _column(table: Table, role: str, taken: tuple[int, ...] = ()) -> int | None:
    found = usual_columns(table, role, taken)
    found = [index for index in found if plain(table.names[index]) == role] or found
    if len(found) > 1:
        rivals = " or ".join(shown(table.names[index]) for index in found)
        raise EnsueError(f"In {table.label}, the {role} could be {rivals}. Rename the right one to '{role}'.")
    return found[0] if found else None


def _own_id_column(table: Table) -> int | None:
    """The ids of a table of items, where they may be called just that."""
    names = [plain(name) for name in table.names]
    exact = any(name in USUAL["item"][0] for name in names)
    return names.index("id") if "id" in names and not exact else _column(table, "item")


def _title_columns(table: Table) -> tuple[int, int]:
    item = _own_id_column(table)
    title = _column(table, "title", () if item is None else (item,))
    if len(table.names) == 2 or (not table.named and len(table.names) > 2):
        item = item if item is not None else 1 if title == 0 else 0
        return item, 1 - item
    if item is None or title is None:
        raise EnsueError(
            f"Cannot tell which columns of {table.label} hold the item and its title. Its columns are: "
            f"{listing(table)}. Name them 'item' and 'title'."
        )
    return item, title


def read_titles(source: Any) -> dict[str, str]:
    """Titles by item id, from a mapping, a table or a file. Without a header, the first two columns are used."""
    if isinstance(source, Mapping):
        return {as_text(item): str(title) for item, title in source.items() if title is not None and title == title}
    titles: dict[str, str] = {}
    with opened(source, ["id"]) as (database, tables):
        for table in tables:
            item_column, title_column = _title_columns(table)
            item, _ = id_expression(database, table, item_column)
            title, _ = text_expression(database, table, title_column)
            pairs = f"SELECT {item} AS item, {title} AS title FROM {table.relation}"
            titles.update(database.rows(f"FROM ({pairs}) WHERE item IS NOT NULL AND title IS NOT NULL"))
    if not titles:
        raise EnsueError(f"There are no titles in {describe(source)}. It needs a row for each item: its id and title.")
    return titles


def _queries(database: Database, table: Table, reading: ReadOptions) -> Queries:
    user = _column(table, "user")
    side: Side = "item" if user is None else "user"
    asker = _column(table, "item") if user is None else user
    if asker is None:
        found = f"Its columns are: {listing(table)}" if table.named else "It has no header"
        raise EnsueError(f"The queries in {table.label} need a column named 'user' or 'item'. {found}.")
    roles: dict[str, str] = {side: id_expression(database, table, asker)[0]}
    if (time := _column(table, "time")) is not None:
        roles["time"] = time_expression(f"c{time}", table.types[time])
    selected = ", ".join(f'{value} AS "{role}"' for role, value in roles.items())
    rows = database.create("VIEW", f"SELECT {selected}, {literal(table.label)} AS label, line FROM {table.relation}")
    timed = time is not None and bool(database.first(f"SELECT 1 FROM {rows} WHERE time IS NOT NULL"))
    for role in (side, "time") if timed else (side,):
        if blank := first_row(database, rows, "NULL", f'"{role}" IS NULL'):
            raise EnsueError(f"{blank[0]}: the {role} is blank. Fill it in, or remove the row.")
    ids = database.arrays(f'SELECT "{side}" FROM {rows}')[0].tolist()
    return Queries(side, ids, reading.as_in_the_log(partial(read_times, database, rows))[0] if timed else None)


def read_queries(source: Any, reading: ReadOptions = ReadOptions()) -> Queries:  # noqa: B008 (it is frozen)
    """Requests from a file or table with a `user` column (or else an `item` column) and optionally `time`."""
    with opened(source) as (database, tables):
        if len(tables) > 1:
            raise EnsueError(f"{describe(source)} is {len(tables)} files. Put the queries in one.")
        return _queries(database, tables[0], reading)


def _split(text: str) -> list[list[str]]:
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True))
    except csv.Error:
        raise EnsueError(f'Cannot read the ids {shown(text)}. Write them as a,b,"c,d", with quotes in pairs.') from None
    return [cells for row in rows if (cells := [cell.strip() for cell in row if cell.strip()])]


def _ids_in_table(path: Path) -> list[str]:
    with opened(path, ["id"]) as (database, (table,)):
        index = next((index for index in (_own_id_column(table), _column(table, "user")) if index is not None), None)
        if index is None and len(table.names) > 1:
            raise EnsueError(f"{path} needs a column named 'item'. Its columns are: {listing(table)}.")
        ids = f"SELECT {id_expression(database, table, index or 0)[0]} AS id FROM {table.relation}"
        return database.arrays(f"FROM ({ids}) WHERE id IS NOT NULL")[0].tolist()


def _has_header(text: str) -> bool:
    """A word such as "book" may well be an id, so it counts only as one of several names above rows as wide."""
    lines = text.strip().translate(str.maketrans(";|\t:", ",,,,")).split("\n", 2)
    heading = [plain(cell) for cell in lines[0].split(",")]
    names = {"id", *USUAL["item"][0], *USUAL["user"][0]}
    if len(heading) > 1 and len(lines) > 1 and lines[1].count(",") >= len(heading) - 1:
        names |= USUAL["item"][1]
    return any(cell in names for cell in heading)


def read_id_list(text: str) -> list[str]:
    """The ids in `a,b,"c,d"`, or in `@FILE`: one on each line, or a table with an item column."""
    if text.startswith("@"):
        path = Path(text[1:])
        if is_parquet(path):
            return _ids_in_table(path)
        text = read_text(path)
        if _has_header(text):
            return _ids_in_table(path)
    return [cell for row in _split(text) for cell in row]
