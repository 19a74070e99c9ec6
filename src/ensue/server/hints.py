"""Conditions that some rows of a catalogue meet, to show how rules are written."""

import re
from collections import Counter
from itertools import chain
from statistics import median_low

from ensue.data.catalogue import Catalogue, Column
from ensue.ranking.conditions import Token

_SAMPLE = 200  # rows
_KINDS = ("category", "number", "tags", "time", "text")  # the most telling first
_LONGEST_VALUE = 60


def conditions_for(catalogue: Catalogue | None) -> list[str]:
    """At most two, on different kinds of column."""
    by_kind: dict[str, str] = {}
    for name, column in catalogue.columns.items() if catalogue else ():
        is_usable = column.kind in _KINDS and Token("name", name, 0).user_column is None
        if is_usable and column.kind not in by_kind and (test := _test(column)):
            by_kind[column.kind] = f"{_spelt(name)} {test}"
    return [by_kind[kind] for kind in _KINDS if kind in by_kind][:2]


def _test(column: Column) -> str | None:
    sample = Column(column.kind, column.values[:_SAMPLE])
    values = sample.values[sample.filled()].tolist()
    if not values:
        return None
    if column.kind == "number":
        return f"<= {median_low(values)!r}".removesuffix(".0")
    if column.kind in ("time", "text"):
        return "IS NOT NULL"
    ((commonest, _),) = Counter(chain(*values) if column.kind == "tags" else values).most_common(1)
    if len(commonest) > _LONGEST_VALUE:
        return None
    operator = "HAS" if column.kind == "tags" else "="
    return f"{operator} " + _quoted(commonest, "'")


def _spelt(name: str) -> str:
    is_bare = re.fullmatch(r"[A-Za-z_]\w*", name) and Token("word", name, 0).is_column
    return name if is_bare else _quoted(name, '"')


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, 2 * mark) + mark
