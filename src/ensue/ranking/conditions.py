"""The language of --filter and --boost. A condition is parsed into plain data, and none of it is ever run.

condition  = all {OR all}
all        = one {AND one}
one        = NOT one | "(" condition ")" | column [test]
test       = operator constant | [NOT] IN constants | [NOT] HAS constant | IS [NOT] NULL
constants  = "(" constant {"," constant} ")" | user.COLUMN

user.COLUMN may stand for a constant or for the column, and is then compared with constants or with a column.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from ensue.data.query import MAX_CONDITION_LENGTH

MAX_TESTS = 50
MAX_DEPTH = 20  # of brackets and NOTs
_OPERATORS = {"=": "=", "==": "=", "!=": "!=", "<>": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_KEYWORDS = ("AND", "OR", "NOT", "IN", "HAS", "IS", "NULL")
_USER = "user."
_TOKEN = re.compile(
    r"""(?P<text>'(?:[^']|'')*')
      | (?P<name>"(?:[^"]|"")*")
      | (?P<number>[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
      | (?P<word>\w[\w.]*)
      | (?P<sign>[<>!=]=|<>|\S)""",
    re.VERBOSE,
)


class ConditionError(Exception):
    def __init__(self, problem: str, position: int) -> None:
        self.problem, self.position = problem, position


@dataclass(frozen=True)
class Token:
    kind: str  # text, name, number, word, sign or end
    text: str  # without its quotes
    position: int

    @property
    def is_column(self) -> bool:
        return self.kind == "name" or (self.kind == "word" and self.text.upper() not in (*_KEYWORDS, "TRUE", "FALSE"))

    @property
    def user_column(self) -> str | None:
        """The query user's column that it names, if it does."""
        return self.text[len(_USER) :] if self.is_column and self.text.lower().startswith(_USER) else None


@dataclass(frozen=True)
class Comparison:
    column: Token
    operator: str  # =, <, <=, >, >=, HAS, NULL, or TRUE for a column alone. With several constants, = means IN.
    constants: tuple[Token, ...] = ()


@dataclass(frozen=True)
class Combination:
    operator: str  # AND, OR or NOT
    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class Truth:
    """What is left of a test once the user is known. None is neither true nor false, as for a blank."""

    value: bool | None


Condition = Comparison | Combination | Truth


def comparisons_in(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    elif isinstance(condition, Combination):
        for part in condition.parts:
            yield from comparisons_in(part)


@lru_cache(256)
def parse_condition(text: str) -> Condition:
    if len(text) > MAX_CONDITION_LENGTH:
        raise ConditionError(f"A condition may have {MAX_CONDITION_LENGTH:,} characters.", MAX_CONDITION_LENGTH)
    return _Parser(text).whole()


def _token(match: re.Match[str]) -> Token:
    kind, text = str(match.lastgroup), match[0]
    if kind in ("text", "name"):
        quote = text[0]
        text = text[1:-1].replace(quote * 2, quote)
    elif text in ("'", '"'):
        raise ConditionError("This quotation mark is never closed.", match.start())
    return Token(kind, text, match.start())


def _negated(condition: Condition) -> Condition:
    return Combination("NOT", (condition,))


class _Parser:
    def __init__(self, text: str) -> None:
        # The next token is the last, so that taking it is a pop.
        self._tokens = [Token("end", "", len(text)), *reversed(list(map(_token, _TOKEN.finditer(text))))]
        self._comparisons = 0

    def whole(self) -> Condition:
        condition = self._condition(0)
        if self._next.kind != "end":
            raise self._expected("AND, OR or the end")
        return condition

    def _condition(self, depth: int) -> Condition:
        return self._joined("OR", lambda: self._joined("AND", lambda: self._one(depth)))

    def _joined(self, keyword: str, read_part: Callable[[], Condition]) -> Condition:
        parts = [read_part()]
        while self._accept(keyword):
            parts.append(read_part())
        return parts[0] if len(parts) == 1 else Combination(keyword, tuple(parts))

    def _one(self, depth: int) -> Condition:
        if depth > MAX_DEPTH:
            raise ConditionError(f"Brackets and NOTs may go {MAX_DEPTH} deep.", self._next.position)
        if self._accept("NOT"):
            return _negated(self._one(depth + 1))
        if self._accept("("):
            inner = self._condition(depth + 1)
            self._require(")")
            return inner
        column = self._next
        is_word = column.kind == "word" and column.text.upper() not in _KEYWORDS
        if not is_word and column.kind != "name":
            raise self._expected("a column's name")
        self._comparisons += 1
        if self._comparisons > MAX_TESTS:
            raise ConditionError(f"A condition may have {MAX_TESTS} comparisons. Use IN.", column.position)
        return self._test(self._tokens.pop())

    def _test(self, column: Token) -> Condition:
        if self._next.kind == "end" or (self._next.kind != "text" and self._next.text.upper() in ("AND", "OR", ")")):
            return Comparison(column, "TRUE")
        if self._next.kind == "sign" and self._next.text in _OPERATORS:
            operator = _OPERATORS[self._tokens.pop().text]
            negative = operator == "!="
            test = Comparison(column, "=" if negative else operator, (self._operand(column),))
        elif self._accept("IS"):
            negative = self._accept("NOT")
            self._require("NULL")
            test = Comparison(column, "NULL")
        else:
            negative = self._accept("NOT")
            if self._accept("IN"):
                test = Comparison(column, "=", self._constants())
            elif self._accept("HAS"):
                test = Comparison(column, "HAS", (self._operand(column),))
            else:
                raise self._expected("=, !=, <, <=, >, >=, IN, HAS or IS NULL")
        return _negated(test) if negative else test

    def _constants(self) -> tuple[Token, ...]:
        if self._next.user_column is not None:
            return (self._tokens.pop(),)
        self._require("(")
        constants = [self._constant()]
        while self._accept(","):
            constants.append(self._constant())
        self._require(")")
        return tuple(constants)

    def _operand(self, column: Token) -> Token:
        return self._tokens.pop() if column.user_column is not None and self._next.is_column else self._constant()

    def _constant(self) -> Token:
        is_truth = self._next.kind == "word" and self._next.text.upper() in ("TRUE", "FALSE")
        if not is_truth and self._next.kind not in ("text", "number") and self._next.user_column is None:
            raise self._expected("a number, or text in single quotes")
        return self._tokens.pop()

    @property
    def _next(self) -> Token:
        return self._tokens[-1]

    def _accept(self, text: str) -> bool:
        found = self._next.kind in ("word", "sign") and self._next.text.upper() == text
        if found:
            self._tokens.pop()
        return found

    def _require(self, text: str) -> None:
        if not self._accept(text):
            raise self._expected(f"'{text}'")

    def _expected(self, what: str) -> ConditionError:
        return ConditionError(f"Expected {what}.", self._next.position)
