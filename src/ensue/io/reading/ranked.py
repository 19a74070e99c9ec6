"""Lists that another program made."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ensue.data.ids import Ids
from ensue.errors import EnsueError
from ensue.io.locations import describe
from ensue.io.reading.columns import find_roles, read_columns
from ensue.io.reading.names import described_columns
from ensue.io.reading.table import Table


@dataclass(frozen=True)
class RankedRows:
    """An entry of a list in each row. A column that the input lacks is None."""

    items: list[str]
    users: list[str] | None
    query: np.ndarray | None
    rank: np.ndarray | None
    score: np.ndarray | None

    def user_codes(self, users: Ids) -> np.ndarray | None:
        return None if self.users is None else users.encode(self.users)


def read_ranked(source: Any) -> RankedRows:
    """From a file or table with `item`, with `user` or `query`, and optionally with `rank` and `score`."""
    columns = read_columns(source, _roles, blank=["side"])
    if sides := columns.pop("side", None):  # of the two that `recommend --all` writes, the users' lists are read
        for role, values in columns.items():
            columns[role] = [value for value, side in zip(values, sides, strict=True) if side != "item"]
    if not columns["item"]:
        raise EnsueError(f"There are no lists in {describe(source)}. It needs a row for each entry of each list.")
    numbers = (np.array(columns[role]) if role in columns else None for role in ("query", "rank", "score"))
    return RankedRows(columns["item"], columns.get("user"), *numbers)


def _roles(table: Table) -> dict[str, int]:
    roles = find_roles(table, (), ("user", "item", "query", "rank", "score", "side"))
    if "item" not in roles or not roles.keys() & {"user", "query"}:
        needed = "the columns 'item', and 'user' or 'query'"
        raise EnsueError(f"The lists in {table.label} need {needed}. {described_columns(table)}")
    return roles
