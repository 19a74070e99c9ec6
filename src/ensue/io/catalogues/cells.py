"""The cells of a catalogue, and what one means as text, tags or a vector."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ensue.data.ids import as_text
from ensue.errors import EnsueError
from ensue.io.reading.table import shown

Cell = Any  # None for a blank, a str, or a list or array from a column of real lists
Place = Callable[[int], str]  # where a row is, for a message

# How exports write a missing number, time or vector.
NO_VALUE = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N", "-"}
NO_VALUE |= {"0000-00-00", "0000-00-00 00:00:00"}
_SEPARATORS = re.compile(r"[\s,;|]+")
_MAX_LITERAL = 100_000  # characters; Python's parser is slow, and longer cells are prose


@dataclass(frozen=True)
class Cells:
    """One column before it has a kind."""

    name: str
    values: np.ndarray  # of `Cell`
    place: Place
    decimal: str | None = "."  # the mark in a number such as 1.250, unless the column shows it; None if unknown

    def refusal(self, row: int, problem: str) -> EnsueError:
        return EnsueError(f"{self.place(row)}: {shown(self.values[row])} in the column {shown(self.name)} {problem}.")

    def converted(self, read: Callable[[Cell], Any], blank: object, problem: str) -> list[Any]:
        """Each cell through `read`. Equal texts are read once, and share their result."""
        read_text = cache(lambda text: read(unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")))
        results = []
        for row, cell in enumerate(self.values.tolist()):
            try:
                results.append(blank if cell is None else read_text(cell) if isinstance(cell, str) else read(cell))
            except (ValueError, RecursionError):
                raise self.refusal(row, problem) from None
        return results


def is_filled(cells: np.ndarray) -> np.ndarray:
    return np.array([cell is not None for cell in cells.tolist()], dtype=bool)


def blank_unless(mask: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.where(mask, cells, np.array(None))


def cell_of(value: Any) -> Cell:
    """A value from Python or JSON, as a file would give it."""
    if value is None or isinstance(value, list | tuple | np.ndarray):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Mapping):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float | np.floating) and math.isnan(value):
        return None
    # A lone surrogate, which JSON allows, could not be written to a file.
    return as_text(value).strip().encode(errors="replace").decode() or None


def entries_of(cell: Cell) -> list[Any] | None:
    """The entries of a real list, or of one written as JSON or Python write it. None for any other cell."""
    if not isinstance(cell, str):
        return cell.tolist() if isinstance(cell, np.ndarray) else list(cell)
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    if cell.startswith(("['", '["', "[[")) and len(cell) <= _MAX_LITERAL:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join the neighbouring strings into one.
            return list(ast.literal_eval(re.sub(r"'\s+'", "', '", cell)))
    return None


def _flattened(entries: list[Any]) -> list[str]:
    texts = []
    for entry in entries:
        cell = cell_of(entry)
        if isinstance(cell, str):
            texts.append(cell)
        elif cell is not None:
            texts += _flattened(entries_of(cell) or [])
    return texts


def text_of(cell: Cell) -> str | None:
    if isinstance(cell, str) and not cell.startswith(('["', "['", "[]")):
        return cell
    entries = entries_of(cell)
    return cell if entries is None else " ".join(_flattened(entries)) or None


def tags_of(cell: Cell, separator: str) -> tuple[str, ...]:
    """`separator` is a pattern, for a cell that is no list."""
    is_quoted = isinstance(cell, str) and cell.startswith("'") and cell.endswith("'")
    entries = entries_of(f"[{cell}]" if is_quoted else cell)
    if entries is None:
        entries = [part.replace("\\,", ",") for part in re.split(separator, cell)]
    return tuple(dict.fromkeys(_flattened(entries)))


def vector_of(cell: Cell) -> np.ndarray:
    """Reads a list of numbers, or numbers with any separator; empty for a blank. Raises ValueError otherwise."""
    if isinstance(cell, str):
        cell = [] if cell in NO_VALUE else [part for part in _SEPARATORS.split(cell.strip("[](){}")) if part]
    if np.ma.is_masked(cell):
        raise ValueError(cell)
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray(cell, dtype=np.float32)
    except (TypeError, OverflowError):
        raise ValueError(cell) from None
    if vector.ndim == 1 and np.isnan(vector).all():
        return vector[:0]
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise ValueError(cell)
    return vector
