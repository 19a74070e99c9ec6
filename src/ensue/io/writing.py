"""Lists out: CSV, JSON or Parquet, a chunk at a time."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import duckdb
import numpy as np

from ensue.errors import EnsueError, unknown_name
from ensue.io.atomic import replacing
from ensue.io.database import first_line, identifier, literal, open_database
from ensue.io.frames import Columns
from ensue.io.locations import Location

_FORMULA = re.compile(r"'*\s*[=@+-]|[\t\r\n]")  # text that looks disarmed already needs a further apostrophe
_SIGNED_WORD = re.compile(r"-[\w.-]*")  # such as -12 or -Ab_3, which can call nothing
_FACT = 'STRUCT(kind VARCHAR, item VARCHAR, figure DOUBLE, type VARCHAR, value DOUBLE, "column" VARCHAR)'
_FIGURES = ("score", "reply", "propensity")  # NaN is a blank
_TYPES = {"query": "BIGINT", "rank": "INTEGER", "facts": f"{_FACT}[]", "vector": "FLOAT[]"}
_TYPES |= dict.fromkeys(_FIGURES, "DOUBLE")


def as_spreadsheet_text(value: Any) -> Any:
    """A cell, after an apostrophe if a spreadsheet would run it as a formula. The reader takes that off an id again."""
    if isinstance(value, str) and _FORMULA.match(value) and not _SIGNED_WORD.fullmatch(value):
        return f"'{value}"
    return value


def _values(column: np.ndarray | list[Any]) -> list[Any]:
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype == np.float32:  # by way of its shortest spelling: 0.1, not 0.10000000149011612
        column = column.astype(str).astype(np.float64)
    return column.tolist()


def _cells(name: str, column: np.ndarray | list[Any]) -> list[Any]:
    """A column for CSV, where a list is JSON text and a missing score is a blank."""
    if name in ("facts", "vector"):
        return [json.dumps(cell, ensure_ascii=False) for cell in _values(column)]
    if name in _FIGURES:
        return _scores(column)
    is_numeric = isinstance(column, np.ndarray) and column.dtype.kind in "biuf"
    return _values(column) if is_numeric else list(map(as_spreadsheet_text, _values(column)))


def _scores(column: np.ndarray | list[Any]) -> list[float | None]:
    return [score if math.isfinite(score) else None for score in _values(column)]


def write_csv(chunks: Iterable[Columns], file: TextIO) -> None:
    """Any columns, under the first chunk's names. No cell can run as a formula."""
    writer = csv.writer(file, lineterminator="\n")
    # The csv module quotes a carriage return only where it is part of the line end.
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for number, chunk in enumerate(chunks):
        if number == 0:
            writer.writerow(map(as_spreadsheet_text, chunk))
        columns = [_cells(name, values) for name, values in chunk.items()]
        returns = any(isinstance(value, str) and "\r" in value for values in columns for value in values)
        (quoting if returns else writer).writerows(zip(*columns, strict=True))


def _json_rows(chunks: Iterable[Columns]) -> Iterator[str]:
    encode = json.JSONEncoder(ensure_ascii=False, default=lambda number: number.item()).encode
    for chunk in chunks:
        columns = {name: _scores(values) if name in _FIGURES else _values(values) for name, values in chunk.items()}
        for row in zip(*columns.values(), strict=True):
            yield encode(dict(zip(columns, row, strict=True)))


def _write_json(chunks: Iterable[Columns], file: TextIO) -> None:
    file.write("[")
    file.writelines(("," if number else "") + "\n" + row for number, row in enumerate(_json_rows(chunks)))
    file.write("\n]\n")


def _write_parquet(chunks: Iterator[Columns], path: Path) -> None:
    """The rows wait in a scratch file, which DuckDB then streams; ids are stored as text."""
    first = next(chunks)
    types = ", ".join(f"{identifier(name)}: '{_TYPES.get(name, 'VARCHAR')}'" for name in first)
    with open_database() as database:
        scratch = database.folder / "rows"
        with scratch.open("w", encoding="utf-8") as file:
            file.writelines(row + "\n" for row in _json_rows(chain([first], chunks)))
        rows = f"FROM read_json({literal(scratch)}, format = 'newline_delimited', columns = {{{types}}})"
        try:
            database.rows(f"COPY ({rows}) TO {literal(path)} (FORMAT parquet, USE_TMP_FILE false)")
        except duckdb.Error as error:
            raise OSError(first_line(error)) from None


def write_lists(chunks: Iterable[Columns], format: str, out: Location | None) -> None:
    """Writes chunks of lists, or of vectors, to `out` or standard output.

    The first chunk names the columns and may have no rows. `out` is replaced only once all is written.
    """
    writers = {"csv": write_csv, "json": _write_json}
    if format not in (*writers, "parquet"):
        raise unknown_name("format", format, [*writers, "parquet"])
    rest = iter(chunks)
    header: Columns = {name: [] for name in ("query", "user", "item", "rank", "score")}
    every = chain([next(rest, header)], rest)
    if out is None:
        if format == "parquet":
            raise EnsueError("Parquet cannot go to standard output. Name a file with --out.")
        writers[format](every, sys.stdout)
        return
    with replacing(out) as temporary:
        if format == "parquet":
            _write_parquet(every, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                writers[format](every, file)
