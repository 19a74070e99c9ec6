"""JSON objects, one after another or in an array, as a table of text columns."""

import re
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

import duckdb

from ensue import limits
from ensue.errors import EnsueError
from ensue.io.database import Database, first_line, literal
from ensue.io.reading.nested import pointer
from ensue.io.reading.table import Table

_COMMENT = re.compile(r"\n(#|//|```).*")
_DECIMAL = re.compile(r'"(?<=\w")(: ?)(-?\d+[.eE][-+\deE]+)(?=[\s,}])')
# The brackets outside strings, for the few rows that have enough of them to be nested too deeply.
_BRACKETS = (
    "CASE WHEN strlen(json) - strlen(replace(replace(json, '[', ''), '{', '')) > %d "
    r"""THEN regexp_replace(json, '"(?:[^"\\]|\\.)*"|[^][{}"]+', '', 'g') ELSE '' END"""
)


def json_table(database: Database, blocks: Iterable[str], label: str, array: bool) -> Table:
    path = _tidy_copy(database, blocks)
    form = "array" if array else "unstructured"
    objects = f"read_json_objects({literal(path)}, format = '{form}', maximum_object_size = {limits.MAX_OBJECT_BYTES})"
    try:
        names = _names(database, objects, label)
    except duckdb.InvalidInputException as error:
        if "maximum_object_size" in str(error):
            raise EnsueError(
                f"{label} has an object of more than {limits.MAX_OBJECT_BYTES:,} bytes, which is the limit. "
                "Write a small object for each row."
            ) from None
        reason = first_line(error).replace(f' in file "{path}"', "")
        raise EnsueError(f"{label} is not valid JSON ({reason}). Write one complete object on each line.") from None
    cells = f"json_extract_string(json, [{', '.join(pointer([name]) for name in names)}])"
    columns = ", ".join(f"cells[{index + 1}] AS c{index}" for index in range(len(names)))
    relation = database.stored(f"SELECT {columns} FROM (SELECT {cells} AS cells FROM {objects})", path.stat().st_size)
    path.unlink()
    return Table(relation, label, names, ["VARCHAR"] * len(names), json=True)


def _tidy_copy(database: Database, blocks: Iterable[str]) -> Path:
    """Without comments, and with decimals in quotes, where DuckDB keeps every digit of them."""
    path, line_start = database.new_file(), ""
    with path.open("w", encoding="utf-8", newline="") as copy:
        for block in blocks:
            text = _COMMENT.sub("\n", line_start + block).removeprefix(line_start)
            copy.write(_DECIMAL.sub(r'"\1"\2"', text))
            line_start = "\n" if block.endswith("\n") else ""
    return path


def _names(database: Database, objects: str, label: str) -> list[str]:
    """The keys of all objects, in the order in which they first appear."""
    shapes = database.rows(
        f"SELECT json_keys(json), {_BRACKETS % limits.MAX_NESTING} "
        f"FROM (SELECT json, row_number() OVER () AS line FROM {objects}) GROUP BY ALL ORDER BY min(line) LIMIT 100000"
    )
    depths = (accumulate(1 if mark in "[{" else -1 for mark in brackets) for _, brackets in shapes)
    if any(max(depth, default=0) > limits.MAX_NESTING for depth in depths):
        raise EnsueError(f"{label} is nested more than {limits.MAX_NESTING} deep, which is the limit. Flatten it.")
    names = list(dict.fromkeys(key for keys, _ in shapes for key in keys or ()))
    if not names:
        raise EnsueError(f"{label} has no rows. It needs an object for each, with named fields.")
    return names[: limits.MAX_JSON_KEYS]
