"""Conditions that name the query user's columns, as `city = user.city` does.

Such a condition is bound to one profile, which leaves an ordinary one. Users with the same values share its result.
"""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from ensue.data.catalogue import Catalogue, Column
from ensue.data.clock import to_iso
from ensue.data.ids import UNKNOWN, Ids, as_text
from ensue.errors import mention, unknown_name
from ensue.ranking.columns import CodedCatalogue
from ensue.ranking.conditions import (
    Combination,
    Comparison,
    Condition,
    ConditionError,
    Token,
    Truth,
    comparisons_in,
    parse_condition,
)

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "HAS": "="}


class UserCondition:
    """`columns` describes what is offered, and `profiles` those who ask."""

    def __init__(self, text: str, flag: str, columns: CodedCatalogue, profiles: CodedCatalogue) -> None:
        self._text = text
        self._flag = flag
        self._columns = columns
        self._profiles = profiles
        self._catalogue = profiles.catalogue or Catalogue()
        with columns.reading(text, flag):
            tokens = [token for test in comparisons_in(parse_condition(text)) for token in self._user_tokens(test)]
            self.names = tuple(dict.fromkeys(map(self._name_of, tokens)))  # of the profiles' columns

    def masks(self, users: Sequence[str | None]) -> np.ndarray:
        """[users, codes]: what meets the condition for each. It has one row if all of them have the same values."""
        masks: dict[Hashable, np.ndarray] = {}
        keys = []
        for row in self._rows(users).tolist():
            key = None if row == UNKNOWN else repr([self._catalogue.columns[name].values[row] for name in self.names])
            if key not in masks:
                masks[key] = self._columns.select(self._text, self._flag, (key, partial(self._bound, row))).mask
            keys.append(key)
        return np.array(list(masks.values()) if len(masks) == 1 else [masks[key] for key in keys])

    def blanks(self, user: str | None) -> list[str]:
        """The columns that the condition reads, and in which this user has nothing."""
        return [name for name in self.names if not self._catalogue.columns[name].take(self._rows([user])).filled()[0]]

    def _rows(self, users: Sequence[str | None]) -> np.ndarray:
        return self._catalogue.ids.encode(user or "" for user in users)

    def _user_tokens(self, test: Comparison) -> list[Token]:
        return [token for token in (test.column, *test.constants) if self._is_users(token)]

    def _is_users(self, token: Token) -> bool:
        """A nested catalogue may have a column of its own with such a name."""
        return token.user_column is not None and self._columns.find(token.text) is None

    def _name_of(self, token: Token) -> str:
        side = self._profiles.side
        given = str(token.user_column)
        if not self._profiles.names:
            remedy = f"Give a table of {side}s with {mention(f'--{side}s')}."
            raise ConditionError(f"It names the {side}'s columns, and the model has none. {remedy}", token.position)
        name = self._profiles.find(given)
        if name is None:
            raise ConditionError(str(unknown_name(f"{side} column", given[:60], self._profiles.names)), token.position)
        return name

    def _bound(self, row: int, condition: Condition) -> Condition:
        if isinstance(condition, Combination):
            return Combination(condition.operator, tuple(self._bound(row, part) for part in condition.parts))
        if isinstance(condition, Truth) or not self._user_tokens(condition):
            return condition
        if not self._is_users(condition.column):
            return self._with_cells(row, condition)
        if not any(token.is_column for token in condition.constants):
            return self._of_profile(row, condition)
        other, *rest = condition.constants
        if rest or self._is_users(other):
            raise ConditionError("Compare the user's column with constants, or with one other.", other.position)
        is_tags = self._columns.column_of(other)[1].kind == "tags"
        operator = "HAS" if is_tags and condition.operator == "HAS" else _MIRRORED[condition.operator]
        return self._with_cells(row, Comparison(other, operator, (condition.column,)))

    def _of_profile(self, row: int, test: Comparison) -> Truth:
        """A test of the user alone, such as `user.age >= 18`, is made on a catalogue of one row."""
        name = self._name_of(test.column)
        ids = Ids(["user"])
        profile = Catalogue(Ids() if row == UNKNOWN else ids, {name: self._cell(row, name)})
        own = Comparison(Token("name", name, test.column.position), test.operator, test.constants)
        if test.operator == "TRUE":
            own = self._profiles.as_truth_test(name, own.column)
        true, false = CodedCatalogue(profile, ids, self._profiles.side).truth(own, [])
        return Truth(bool(true[0]) if true[0] or false[0] else None)

    def _with_cells(self, row: int, test: Comparison) -> Condition:
        """The test with the user's values as its constants. Of several tags, any one will do."""
        kind = self._columns.column_of(test.column)[1].kind
        constants = [token for token in test.constants if not self._is_users(token)]
        has_blank = False
        for token in filter(self._is_users, test.constants):
            cell = self._cell(row, self._name_of(token))
            if (kind in ("number", "time") or cell.kind == "time") and cell.kind != kind:
                problem = f"This holds a {cell.kind}, and cannot be compared with a column that holds a {kind}."
                raise ConditionError(problem, token.position)
            texts = _texts(cell)
            constants += [Token("text", text, token.position) for text in texts]
            has_blank |= not texts and (cell.kind != "tags" or row == UNKNOWN)
        known = Comparison(test.column, test.operator, tuple(constants))
        return Combination("OR", (known, Truth(None))) if has_blank else known

    def _cell(self, row: int, name: str) -> Column:
        return self._catalogue.columns[name].take(np.array([row]))


def _texts(cell: Column) -> list[str]:
    (value,) = cell.values.tolist()
    if not cell.filled()[0]:
        return []
    if cell.kind == "tags":
        return list(value)
    return [to_iso(value) if cell.kind == "time" else as_text(value)]
