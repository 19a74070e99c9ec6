"""The cells of a catalogue's files as they were written, before any has a kind."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from ensue.data.catalogue import Catalogue, object_array
from ensue.io.catalogues.cells import blank_unless
from ensue.io.catalogues.naming import settled_names
from ensue.io.database import Database
from ensue.io.reading.table import Table, is_float, trimmed_text

_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror Musical "
    "Mystery Romance Sci-Fi Thriller War Western"
)
# The files of MovieLens and MIND have no header.
_HEADERS = {
    "movies.dat": "id title genres",
    "users.dat": "id gender age occupation zip",
    "u.user": "id age gender occupation zip",
    "u.item": f"id title release_date video_release_date url {_GENRES}",
    "news.tsv": "id category subcategory title abstract url title_entities abstract_entities",
}


@dataclass(frozen=True)
class Sheet:
    """The rows of all files, end to end."""

    cells: dict[str, np.ndarray]  # of `Cell`, by column
    place: Callable[[int], str]  # where a row is, for a message
    named: bool  # False for want of a header


def cell_expression(column: str, kind: str) -> str:
    """SQL for a column as `Cell`s."""
    if kind.endswith("]"):
        return column
    if kind.startswith(("STRUCT", "MAP")):
        return f"CAST(to_json({column}) AS VARCHAR)"
    if is_float(kind):  # pandas turns a column of integers into floats as soon as one is missing
        return f"CASE WHEN NOT isnan({column}) THEN regexp_replace(CAST({column} AS VARCHAR), '\\.0$', '') END"
    return trimmed_text(f"CAST({column} AS VARCHAR)")


def selected(database: Database, table: Table, expression: str) -> np.ndarray:
    """An expression's value in each row as objects, with None for NULL."""
    (array,) = database.arrays(f"SELECT {expression} FROM {table.relation}")
    return blank_unless(~np.ma.getmaskarray(array), np.ma.getdata(array))


def header_of(table: Table, like: Catalogue) -> list[str]:
    known = _HEADERS.get(PurePath(table.label).name.removesuffix(".gz"), "").split()
    return settled_names(known if not table.named and len(known) == len(table.names) else table.names, like)


def read_sheet(database: Database, tables: list[Table], like: Catalogue) -> Sheet:
    lines = [selected(database, table, "line") for table in tables]
    starts = np.cumsum([0, *map(len, lines)])
    cells: dict[str, np.ndarray] = {}
    for table, start, end in zip(tables, starts, starts[1:], strict=False):
        for index, name in enumerate(header_of(table, like)):
            column = cells.setdefault(name, np.full(starts[-1], None))
            column[start:end] = selected(database, table, cell_expression(f"c{index}", table.types[index]))
            # RecBole parts a list by spaces.
            if table.names[index].endswith(":token_seq") and not any("," in str(cell) for cell in column):
                column[start:end] = object_array(cell and cell.split() for cell in column[start:end])
    named = tables[0].named or "id" in cells
    if cells.keys() >= set(genres := _GENRES.split()):  # u.item has a flag for each
        flags = np.stack([cells.pop(genre) == "1" for genre in genres], axis=1)
        cells["genres"] = object_array("|".join(np.compress(row, genres)) or None for row in flags)

    def place(row: int) -> str:
        source = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{tables[source].label}, data row {lines[source][row - starts[source]]}"

    return Sheet(cells, place, named)
