"""What one cell of a catalogue means as text, tags, a number or a vector."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from ensue.data.ids import as_text
from ensue.io.reading.names import plain

Cell = Any  # None for a blank, a str, or a list or array from a column of real lists

# How exports write a missing number, time or vector.
NO_VALUE = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N", "-"}
NO_VALUE |= {"0000-00-00", "0000-00-00 00:00:00"}
TAG_NAMES = frozenset({"tags", "genres", "keywords", "skills", "interests", "labels", "topics"})
_CURRENCY = r"[$€£¥₹]|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|SEK|NOK|DKK|PLN"
_AROUND_NUMBER = re.compile(rf"^([-+]?)(?:{_CURRENCY}) ?| ?(?:{_CURRENCY})$")
_SPACED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([ '\u2019]\d{3})+([.,]\d+)?", re.ASCII)
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+", re.ASCII)
_POINT_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+", re.ASCII)
_SEPARATORS = re.compile(r"[\s,;|]+")
_MAX_LITERAL = 100_000  # characters; Python's parser is slow, and longer cells are prose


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
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if not isinstance(cell, str):
        return list(cell)
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    if not cell.startswith(("['", '["', "[[")) or len(cell) > _MAX_LITERAL:
        return None
    try:
        # NumPy prints no commas, and Python would join the neighbouring strings into one.
        return list(ast.literal_eval(re.sub(r"'\s+'", "', '", cell)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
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
    if entries is None:
        return cell
    return " ".join(_flattened(entries)) or None


def tags_of(cell: Cell, name: str) -> tuple[str, ...]:
    """Commas part tags only in a column with a name such as `tags`, since a category's own name may hold one."""
    entries = entries_of(cell)
    if entries is None:
        by_comma = "|" not in cell and plain(name) in TAG_NAMES
        entries = re.split("[,;]", cell) if by_comma else cell.split("|")
    return tuple(dict.fromkeys(_flattened(entries)))


def _bare_number(text: str) -> str:
    """Without a currency, full-width digits, or spaces and apostrophes between the thousands."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    text = _AROUND_NUMBER.sub(r"\1", text)
    if _SPACED_THOUSANDS.fullmatch(text):
        return re.sub("[ '\u2019]", "", text)
    return text


def has_decimal_comma(cell: Cell) -> bool:
    """Whether the cell is a number such as 5,04 or 1.000.000, which only a decimal comma explains."""
    if not isinstance(cell, str) or ("," not in cell and cell.count(".") < 2):
        return False
    text = _bare_number(cell)
    if "," not in text:
        return bool(_POINT_THOUSANDS.fullmatch(text))
    return bool(_DECIMAL_COMMA.fullmatch(text)) and not _THOUSANDS.fullmatch(text)


def ambiguous_number(cells: list[Cell]) -> int | None:
    """The place of a number such as 1.250 or 1,250, if no other cell shows what its mark means."""
    marked = [row for row, cell in enumerate(cells) if isinstance(cell, str) and ("." in cell or "," in cell)]
    if marked and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", _bare_number(cells[row])) for row in marked):
        return marked[0]
    return None


def number_of(cell: Cell, decimal_comma: bool = False) -> float:
    """Reads 1299.5, $1,299.50, 1.299,50 € and 1 299,5. Raises ValueError for what is no finite number.

    With `decimal_comma`, 1,250 is one and a quarter, and 1.250 is over a thousand.
    """
    if not isinstance(cell, str):
        raise ValueError(cell)
    if cell in NO_VALUE:
        return math.nan
    text = _bare_number(cell)
    if "," in text and not decimal_comma and _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    elif "," in text and _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    elif (decimal_comma or text.count(".") > 1) and _POINT_THOUSANDS.fullmatch(text):
        text = text.replace(".", "")
    if not _NUMBER.fullmatch(text) or math.isinf(float(text)):
        raise ValueError(cell)
    return float(text)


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
