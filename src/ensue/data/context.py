"""Context: the categories of an event or a request, such as its device."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensue.data.events import Fields

MOST_COLUMNS = 16
MOST_VALUES = 255  # of a column; rarer ones are blank
PREFIX = "context:"  # of a field that holds a column's codes
Context = Mapping[str, str]


@dataclass(frozen=True)
class ContextColumn:
    name: str
    values: tuple[str, ...]  # commonest first. Their codes are from 1, and 0 is a blank or an unknown value

    @classmethod
    def of(cls, name: str, codes: np.ndarray, labels: Sequence[str]) -> "ContextColumn":
        """In the order of their counts among `codes`."""
        counts = np.bincount(codes, minlength=len(labels))
        commonest = [labels[code] for code in np.argsort(-counts, kind="stable") if labels[code]]
        spellings = {text.casefold(): text for text in reversed(commonest)}
        return cls(name, tuple(text for text in commonest if spellings[text.casefold()] == text)[:MOST_VALUES])

    @property
    def field(self) -> str:
        return PREFIX + self.name

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {text.casefold(): code for code, text in enumerate(self.values, 1)}

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        """Letter case does not matter."""
        return np.array([self._codes.get(text.casefold(), 0) for text in texts], dtype=np.uint8)


def context_fields(columns: Sequence[ContextColumn], contexts: Sequence[Context]) -> dict[str, np.ndarray]:
    return {column.field: column.encode(each.get(column.name, "") for each in contexts) for column in columns}


def context_at(fields: Fields, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The context among the fields of some events."""
    return {name: values[rows] for name, values in fields.items() if name.startswith(PREFIX)}


def context_of(columns: Sequence[ContextColumn], fields: Fields, row: int) -> Context:
    """One event's, as text."""
    codes = {column: int(fields[column.field][row]) for column in columns if column.field in fields}
    return {column.name: column.values[code - 1] for column, code in codes.items() if code}


def context_grid(columns: Sequence[ContextColumn], fields: Fields, count: int) -> np.ndarray:
    """[count, columns] codes, with a blank where the fields lack a column."""
    grid = np.zeros((count, len(columns)), dtype=np.int64)
    for place, column in enumerate(columns):
        grid[:, place] = fields.get(column.field, 0)
    return grid
