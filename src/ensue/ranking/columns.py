"""A catalogue's columns as rules read them: which codes meet a condition, and which share a value."""

import operator
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from ensue.data.catalogue import Catalogue, Column
from ensue.data.events import Side
from ensue.data.ids import UNKNOWN, Ids, as_text
from ensue.errors import EnsueError, mention, unknown_name
from ensue.io.reading import parse_time
from ensue.ranking.conditions import Comparison, Condition, ConditionError, Token, Truth, parse_condition

_CACHED_MASKS = 64
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TRUTHS = {
    "TRUE": ("true", "True", "TRUE", "1", "t", "T", "yes", "Yes", "YES", "y", "Y"),
    "FALSE": ("false", "False", "FALSE", "0", "f", "F", "no", "No", "NO", "n", "N"),
}

# What puts one user's values into a condition, and a key that is the same for users with the same values.
Binding = tuple[Hashable, Callable[[Condition], Condition]]


@dataclass(frozen=True)
class Selection:
    mask: np.ndarray  # [codes] bool
    count: int  # of the codes in it
    absent: tuple[str, ...]  # a sentence for each text that the condition names and no row holds


class _ValueIndex:
    """A column's values as numbers, so that no test walks through the rows in Python."""

    def __init__(self, column: Column) -> None:
        self.column, self.filled = column, column.filled()
        self.rows = np.flatnonzero(self.filled)
        values = column.values[self.rows].tolist()
        if column.kind == "tags":
            self.rows = np.repeat(self.rows, list(map(len, values)))
            values = list(chain.from_iterable(values))
        self.number_of = {value: number for number, value in enumerate(dict.fromkeys(values))}
        self.numbers = np.fromiter(map(self.number_of.__getitem__, values), np.int32, len(values))

    @cached_property
    def by_row(self) -> list[tuple[Hashable, ...]]:
        """Each row's distinct values, and then none for the row UNKNOWN. Equal cells share one tuple."""
        cells = self.column.values.tolist()
        if self.column.kind == "tags":
            tuples = {cell: tuple(set(cell)) for cell in set(cells)}
        else:
            tuples = {value: (value,) for value in self.number_of}
        return [*(tuples.get(cell, ()) for cell in cells), ()]

    def holding(self, values: Collection[Hashable]) -> np.ndarray:
        """For each row, whether it holds one of the values."""
        wanted = np.zeros(len(self.number_of), dtype=bool)
        wanted[[self.number_of[value] for value in values if value in self.number_of]] = True
        found = np.zeros(len(self.filled), dtype=bool)
        found[self.rows[wanted[self.numbers]]] = True
        return found

    def least(self, amounts: Mapping[Hashable, int], others: int, blank: int) -> np.ndarray:
        """For each row, the least amount among its values. `others` is that of a value which `amounts` lacks."""
        by_number = np.full(len(self.number_of), others)
        by_number[[self.number_of[value] for value in amounts]] = list(amounts.values())
        least = np.full(len(self.filled), blank)
        np.minimum.at(least, self.rows, by_number[self.numbers])
        return least


class CodedCatalogue:
    """One side's catalogue, by the codes of `ids`, which may grow."""

    def __init__(self, catalogue: Catalogue | None, ids: Ids, side: Side) -> None:
        self.catalogue, self.ids, self.side = catalogue, ids, side
        self._rows = np.zeros(0, dtype=np.int64)
        self._indexes: dict[str, _ValueIndex] = {}
        self._selections: dict[Hashable, Selection] = {}

    def change(self, catalogue: Catalogue, changed: Sequence[str]) -> None:
        """Take a later catalogue, in which rows kept their places and only these ids' rows differ."""
        codes = self.ids.encode(changed)
        looked_up = (codes != UNKNOWN) & (codes < len(self._rows))
        self._rows[codes[looked_up]] = catalogue.ids.encode(changed)[looked_up]
        self.catalogue, self._selections = catalogue, {}

    @property
    def rows(self) -> np.ndarray:
        """The catalogue's row for each code, or UNKNOWN."""
        if self.catalogue is not None and len(self._rows) < len(self.ids):
            self._rows = np.append(self._rows, self.catalogue.ids.encode(self.ids.texts[len(self._rows) :]))
        return self._rows

    def select(self, text: str, flag: str, binding: Binding | None = None) -> Selection:
        """The codes that meet a condition. As in SQL, a blank meets neither a comparison nor its opposite."""
        key = text, len(self.ids), binding and (binding[0],)
        selection = self._selections.pop(key, None) or self._evaluated(text, flag, binding)
        if "'now'" not in text.lower():
            self._selections[key] = selection
        if len(self._selections) > _CACHED_MASKS:
            del self._selections[next(iter(self._selections))]
        return selection

    def column_name(self, given: str, flag: str) -> str:
        """The catalogue's own spelling of a column that rules can read."""
        self._require_columns(flag)
        name = self.find(given)
        if name is None:
            raise EnsueError(f"Cannot use {flag}. {unknown_name('column', given[:60], self.names)}")
        return name

    def values_at(self, name: str, codes: np.ndarray) -> list[tuple[Hashable, ...]]:
        """Each code's values in a column: none for a blank, and several for tags."""
        by_row = self._index(name).by_row
        return [by_row[row] for row in self.rows[codes].tolist()]

    def holding(self, name: str, values: Collection[Hashable]) -> np.ndarray:
        """For each code, whether it holds one of the values."""
        return self._by_code(self._index(name).holding(values), False)

    def least(self, name: str, amounts: Mapping[Hashable, int], others: int, blank: int) -> np.ndarray:
        """For each code, the least amount among its values."""
        return self._by_code(self._index(name).least(amounts, others, blank), blank)

    def column_of(self, token: Token) -> tuple[str, Column]:
        name = self.find(token.text)
        if name is None:
            raise ConditionError(f"There is no column {token.text[:60]!r}.", token.position)
        return name, self._columns[name]

    @contextmanager
    def reading(self, text: str, flag: str) -> Iterator[None]:
        """Words a mistake in a condition for whoever wrote it."""
        self._require_columns(flag)
        try:
            yield
        except ConditionError as error:
            rest = text[error.position :][:30]
            place = f"at character {error.position + 1}, {rest!r}" if rest else "at its end"
            columns = ", ".join(f"{name} ({self._columns[name].kind})" for name in self.names)
            raise EnsueError(f"Cannot read {flag} {place}. {error.problem} The columns are: {columns}.") from None

    @property
    def _columns(self) -> dict[str, Column]:
        return {} if self.catalogue is None else self.catalogue.columns

    @property
    def names(self) -> list[str]:
        return [name for name, column in self._columns.items() if column.kind != "vector"]

    def _require_columns(self, flag: str) -> None:
        if not self.names:
            remedy = f"Give a table of {self.side}s when you fit or update it, with {mention(f'--{self.side}s')}."
            raise EnsueError(f"{flag} reads the {self.side}s' columns, and the model has none. {remedy}")

    def find(self, given: str) -> str | None:
        if given in self.names:
            return given
        return next((name for name in self.names if name.casefold() == given.casefold()), None)

    def _index(self, name: str) -> _ValueIndex:
        if name not in self._indexes or self._indexes[name].column is not self._columns[name]:
            self._indexes[name] = _ValueIndex(self._columns[name])
        return self._indexes[name]

    def _by_code(self, by_row: np.ndarray, without_row: int) -> np.ndarray:
        return np.append(by_row, without_row)[self.rows]  # UNKNOWN indexes the added entry

    def _evaluated(self, text: str, flag: str, binding: Binding | None) -> Selection:
        absent: list[str] = []
        with self.reading(text, flag):
            condition = parse_condition(text)
            mask, _ = self.truth(binding[1](condition) if binding else condition, absent)
        return Selection(mask, int(mask.sum()), tuple(absent))

    def truth(self, condition: Condition, absent: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """By code: where the condition is true, and where it is false."""
        if isinstance(condition, Comparison):
            return self._compared(condition, absent)
        if isinstance(condition, Truth):
            return np.full(len(self.ids), condition.value is True), np.full(len(self.ids), condition.value is False)
        true, false = zip(*(self.truth(part, absent) for part in condition.parts), strict=True)
        if condition.operator == "NOT":
            return false[0], true[0]
        if condition.operator == "AND":
            return np.all(true, axis=0), np.any(false, axis=0)
        return np.any(true, axis=0), np.all(false, axis=0)

    def _compared(self, test: Comparison, absent: list[str]) -> tuple[np.ndarray, np.ndarray]:
        name, column = self.column_of(test.column)
        if named := [token for token in test.constants if token.is_column]:
            raise ConditionError("Expected a number, or text in single quotes.", named[0].position)
        if test.operator == "TRUE":
            test = self.as_truth_test(name, test.column)
        is_ordered = column.kind in ("number", "time")
        filled = column.filled() if is_ordered else self._index(name).filled
        if test.operator == "NULL":
            blank = self._by_code(~filled, True)
            return blank, ~blank
        met = _ordered_test(column, test) & filled if is_ordered else self._text_test(name, test, absent)
        unmet = ~met if column.kind == "tags" else ~met & filled  # an empty list of tags is no blank
        return self._by_code(met, False), self._by_code(unmet, False)

    def as_truth_test(self, name: str, token: Token) -> Comparison:
        """A column alone, such as `opt_in`, must hold nothing but truth values."""
        if not all(value in (0, 1, *_TRUTHS["TRUE"], *_TRUTHS["FALSE"]) for value in self._index(name).number_of):
            problem = f"{name!r} holds more than true and false. Test it with =, !=, <, <=, >, >=, IN, HAS or IS NULL."
            raise ConditionError(problem, token.position)
        return Comparison(token, "=", (Token("word", "TRUE", token.position),))

    def _text_test(self, name: str, test: Comparison, absent: list[str]) -> np.ndarray:
        index, kind = self._index(name), self._columns[name].kind
        if kind == "tags" and test.operator != "HAS":
            raise ConditionError(f"{name!r} holds tags. Test for one with HAS.", test.column.position)
        if test.operator in _ORDERS:
            raise ConditionError(f"{name!r} holds text, not numbers or times. Use =, != or IN.", test.column.position)
        if kind == "text" and test.operator == "HAS":
            raise ConditionError(f"HAS is for tags, and {name!r} holds text. Use = or IN.", test.column.position)
        spellings = [_spellings(constant) for constant in test.constants]
        for texts in spellings:
            if not any(text in index.number_of for text in texts):
                absent.append(f"No {self.side} has {texts[0][:60]!r} as its {name}.")
        return index.holding(list(chain.from_iterable(spellings)))


def _spellings(constant: Token) -> tuple[str, ...]:
    if constant.kind == "word":
        return _TRUTHS[constant.text.upper()]
    if constant.kind == "number" and not constant.text.isdecimal():
        return constant.text, as_text(float(constant.text))
    return (constant.text,)


def _ordered_test(column: Column, test: Comparison) -> np.ndarray:
    if test.operator == "HAS":
        raise ConditionError(f"HAS is for tags, and this column holds a {column.kind}. Use =.", test.column.position)
    constants = [_time(each) if column.kind == "time" else _number(each) for each in test.constants]
    if test.operator == "=" or not constants:  # a user's blank leaves none
        return np.isin(column.values, constants)
    return _ORDERS[test.operator](column.values, constants[0])


def _number(constant: Token) -> float:
    if constant.kind == "word":
        return float(constant.text.upper() == "TRUE")
    try:
        return float(constant.text)
    except ValueError:
        raise ConditionError("Expected a number, since the column holds numbers.", constant.position) from None


def _time(constant: Token) -> int:
    try:
        return parse_time(constant.text)
    except EnsueError:
        raise ConditionError("Expected a time, such as '2024-03-05' or 'now'.", constant.position) from None
