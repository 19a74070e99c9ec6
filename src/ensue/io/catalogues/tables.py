"""A catalogue from files, a frame or a mapping, or from columns of the log itself."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensue import limits
from ensue.callback import Callback
from ensue.data.catalogue import Catalogue, object_array
from ensue.data.events import Side
from ensue.data.ids import UNKNOWN, Ids
from ensue.errors import EnsueError
from ensue.io.catalogues.columns import AVAILABILITY, Cells, check_availability, note_ambiguous_numbers, typed_column
from ensue.io.catalogues.kinds import looks_like_titles
from ensue.io.catalogues.movielens import with_known_header
from ensue.io.catalogues.naming import key_candidates, note_new_columns, settled_names, title_column
from ensue.io.catalogues.rows import catalogue_of_rows
from ensue.io.database import Database
from ensue.io.reading import ReadOptions
from ensue.io.reading.id_column import id_expression
from ensue.io.reading.names import listing, named_column, plain
from ensue.io.reading.nested import with_paths
from ensue.io.reading.sources import describe, opened
from ensue.io.reading.table import Table, is_float, shown, trimmed_text

_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|(gesamt)?summe|gesamt(ergebnis)?|total général)\s*:?", re.IGNORECASE)


@dataclass(frozen=True)
class _Part:
    """The rows of one table that have an id."""

    label: str
    key: str
    title: str | None
    ids: list[str]
    lines: np.ndarray
    cells: dict[str, np.ndarray]
    without_id: int
    is_text: bool  # its numbers are written in some country's way


def _is_list(kind: str) -> bool:
    return kind.endswith("]")


def _cell_expression(column: str, kind: str) -> str:
    """SQL for a column as `Cell`s."""
    if _is_list(kind):
        return column
    if kind.startswith(("STRUCT", "MAP")):
        return f"CAST(to_json({column}) AS VARCHAR)"
    if is_float(kind):  # pandas turns a column of integers into floats as soon as one is missing
        return f"CASE WHEN NOT isnan({column}) THEN regexp_replace(CAST({column} AS VARCHAR), '\\.0$', '') END"
    return trimmed_text(f"CAST({column} AS VARCHAR)")


def _objects(array: np.ndarray) -> np.ndarray:
    """DuckDB's result as objects, with None for NULL."""
    values = np.ma.getdata(array).astype(object)
    values[np.ma.getmaskarray(array)] = None
    return values


def _key_index(database: Database, table: Table, side: Side, given: list[str | None], known: Ids | None) -> int:
    """The column of ids: by its name, else the one that holds most of the known ids, else the first."""
    found = key_candidates(table.names, side, given) if table.named else []
    if len(found) == 1:
        return table.names.index(found[0])
    if not table.named:
        return 0
    rivals = [table.names.index(name) for name in found]
    rivals = rivals or [index for index, kind in enumerate(table.types) if not _is_list(kind)]
    if known is not None:
        matches = []
        for index in rivals:
            cell = _cell_expression(f"c{index}", table.types[index])
            (texts,) = database.arrays(f"SELECT DISTINCT {cell} FROM {table.relation}")
            matches.append(np.count_nonzero(known.encode(_objects(texts)) != UNKNOWN))
        if any(matches):
            return rivals[int(np.argmax(matches))]
    if len(table.names) == 2 and not found:
        return 1 if title_column(table.names, Catalogue()) == table.names[0] else 0
    raise EnsueError(
        f"Cannot tell which column of {table.label} holds the {side}'s id. Its columns are: {listing(table)}. "
        f"Rename the right one to '{side}'."
    )


def _part(database: Database, table: Table, key: int, side: Side, like: Catalogue) -> _Part:
    indexes = [index for index in range(len(table.names)) if index != key]
    names = settled_names([table.names[index] for index in indexes], like)
    id_text = id_expression(database, table, key)[0]
    selected = [f"{_cell_expression(f'c{index}', table.types[index])} AS cell{index}" for index in indexes]
    ids, lines, *arrays = database.arrays(
        f"SELECT {', '.join([f'{id_text} AS id', 'line', *selected])} FROM {table.relation}"
    )
    has_id = ~np.ma.getmaskarray(ids)
    cells = {name: _objects(array)[has_id] for name, array in zip(names, arrays, strict=True)}
    title = None
    if side == "item" and names:
        title = title_column(names, like)
        if title is None and _holds_titles(table, names, cells[names[0]], like):
            title = names[0]
    if title is not None:
        settled = like.title or (title if table.named else "title")
        cells = {settled if name == title else name: values for name, values in cells.items()}
        title = settled
    texts = np.ma.getdata(ids)[has_id].tolist()
    return _Part(table.label, table.names[key], title, texts, lines[has_id], cells, int((~has_id).sum()), table.trimmed)


def _without_total(part: _Part, known: Ids | None, callback: Callback) -> _Part:
    """A spreadsheet's last row may add up the others, under a word that stands where an id would."""
    last = part.ids[-1:]
    if len(part.ids) < 2 or not _TOTAL.fullmatch(last[0]) or (known is not None and known.encode(last)[0] != UNKNOWN):
        return part
    if part.title is not None and part.cells[part.title][-1] is not None:
        return part
    callback.note(f"The last row of {part.label}, {shown(last[0])}, was taken for a row of totals and left out.")
    cells = {name: values[:-1] for name, values in part.cells.items()}
    return replace(part, ids=part.ids[:-1], lines=part.lines[:-1], cells=cells)


def _holds_titles(table: Table, names: list[str], first: np.ndarray, like: Catalogue) -> bool:
    """Whether the first column beside the ids holds titles, though its name does not say so."""
    if not table.named:
        return True
    if len(names) > 1 or names[0] in like.columns or names[0] in AVAILABILITY:
        return False
    return looks_like_titles(names[0], first)


def _joined_cells(parts: list[_Part], name: str) -> np.ndarray:
    return np.concatenate([part.cells.get(name, np.full(len(part.ids), None)) for part in parts])


def _assembled(parts: list[_Part], like: Catalogue, reading: ReadOptions, callback: Callback) -> Catalogue:
    """One row for each id: its last."""
    texts = [text for part in parts for text in part.ids]
    last_rows = {text: row for row, text in enumerate(texts)}
    rows = np.fromiter(last_rows.values(), dtype=np.int64)
    sources = np.repeat(np.arange(len(parts)), [len(part.ids) for part in parts])[rows]
    lines = np.concatenate([part.lines for part in parts])[rows]

    def place(row: int) -> str:
        return f"{parts[sources[row]].label}, data row {lines[row]}"

    ids = Ids(last_rows)
    longest = max(ids.texts, key=len, default="")
    if len(longest) > limits.MAX_ID_LENGTH:
        raise EnsueError(
            f"{place(ids.texts.index(longest))}: the id {shown(longest)} is longer than {limits.MAX_ID_LENGTH} "
            "characters. Shorten the ids."
        )
    if len(rows) < len(texts):
        repeated = next(text for row, text in enumerate(texts) if last_rows[text] != row)
        callback.note(
            f"Rows that repeat an id: {len(texts) - len(rows):,}. The last row of each id is used, such as "
            f"{place(ids.texts.index(repeated))} for {shown(repeated)}."
        )
    title = next((part.title for part in parts if part.title), None)
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part.cells):
        cells = Cells(name, _joined_cells(parts, name)[rows], place)
        columns[name] = typed_column(cells, like, title, reading, callback)
        if any(part.is_text for part in parts):
            note_ambiguous_numbers(cells, columns[name], callback)
    catalogue = Catalogue(ids, columns, title, key=parts[0].key)
    check_availability(catalogue, like, place)
    note_new_columns(columns, like, callback)
    return catalogue


def _rows_of_python(source: Any, side: Side) -> list[Mapping[str, Any]] | None:
    """The rows of a mapping from id to a title or a row, or of a list of rows. None for any other source."""
    if isinstance(source, Mapping):
        return [
            {**value, side: key} if isinstance(value, Mapping) else {"title": value, side: key}
            for key, value in source.items()
        ]
    if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
        return list(source)
    return None


def read_catalogue(
    source: Any,
    side: Side = "item",
    callback: Callback | None = None,
    *,
    like: Catalogue | None = None,
    key: str | None = None,
    known: Ids | None = None,
    reading: ReadOptions | None = None,
) -> Catalogue:
    """The rows of files, a frame, a list of mappings, or a mapping from id to a title or a row. It has no features.

    Columns keep the kinds that they have in `like`. `key` and `known`, the log's name for this side's column and its
    ids, help to find the column of ids. Times are read as `reading` reads the log's.
    """
    like = Catalogue() if like is None else like
    reading, callback = reading or ReadOptions(), callback or Callback()
    given = [like.key, key]
    if (rows := _rows_of_python(source, side)) is not None:
        return catalogue_of_rows(rows, side, replace(like, key=like.key or key), reading, callback)
    parts = []
    header_names = ["id", *AVAILABILITY, *(name for name in given if name)]
    with opened(source, header_names, reading) as (database, tables):
        for table in tables:
            for note in table.notes:
                callback.note(note)
            table = with_known_header(database, table)
            part = _part(database, table, _key_index(database, table, side, given, known), side, like)
            parts.append(_without_total(part, known, callback))
    if not any(part.ids for part in parts) and not len(like):
        raise EnsueError(f"There are no {side}s in {describe(source)}. It needs a row for each, with its id.")
    if without_id := sum(part.without_id for part in parts):
        callback.note(f"Rows of {describe(source)} that are left out for want of an id: {without_id:,}.")
    return _assembled(parts, like, reading, callback)


def catalogue_of_log(
    source: Any, key: str, names: Sequence[str], known: Ids, like: Catalogue, reading: ReadOptions, callback: Callback
) -> tuple[Catalogue, list[str]]:
    """Each known id's last value in those of `names` that are columns of the log, and all of the log's columns."""
    wanted = {plain(name) for name in names}
    values: dict[str, dict[str, Any]] = {}
    log_names: list[str] = []
    with opened(source, [key, *names], reading) as (database, tables):
        for table in tables:
            table = with_paths(database, table, [key, *names])
            log_names += table.names
            id_text = id_expression(database, table, named_column(table, key, "--item-col"))[0]
            for index, name in enumerate(table.names):
                if plain(name) in wanted and name != key:
                    cell = _cell_expression(f"c{index}", table.types[index])
                    pairs = f"SELECT {id_text} AS id, {cell} AS cell, line FROM {table.relation}"
                    latest = f"SELECT id, arg_max(cell, line) FROM ({pairs}) WHERE cell IS NOT NULL GROUP BY id"
                    values.setdefault(name, {}).update(database.rows(latest))
    columns = {}
    for name, by_id in values.items():
        cells = Cells(
            name,
            object_array(map(by_id.get, known.texts)),
            lambda row: f"{describe(source)}, for {shown(known.texts[row])}",
        )
        columns[name] = typed_column(cells, like, None, reading, callback)
    return Catalogue(Ids(known.texts), columns), list(dict.fromkeys(log_names))
