"""Lists that another program made."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ensue.data.ids import Ids
from ensue.errors import EnsueError
from ensue.io.database import Database, literal
from ensue.io.reading.id_column import id_expression
from ensue.io.reading.names import listing, plain, usual_columns
from ensue.io.reading.sources import describe, opened
from ensue.io.reading.table import Table, first_row, shown

_NUMBERS = ("query", "rank", "score")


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
    with opened(source) as (database, tables):
        if len(tables) > 1:
            raise EnsueError(f"{describe(source)} is {len(tables)} files. Put the lists in one.")
        expressions = _expressions(database, tables[0])
        rows = _checked_rows(database, tables[0], expressions)
        selected = [f'CAST("{role}" AS DOUBLE)' if role in _NUMBERS else f'"{role}"' for role in expressions]
        columns = dict(zip(expressions, database.arrays(f"SELECT {', '.join(selected)} FROM {rows}"), strict=True))
    if not len(columns["item"]):
        raise EnsueError(f"There are no lists in {describe(source)}. It needs a row for each entry of each list.")
    users = columns["user"].tolist() if "user" in columns else None
    return RankedRows(columns["item"].tolist(), users, *map(columns.get, _NUMBERS))


def _expressions(database: Database, table: Table) -> dict[str, str]:
    """SQL for each column that the table has."""
    names = [plain(name) for name in table.names]
    expressions = {role: f"c{names.index(role)}" for role in _NUMBERS if role in names}
    for role in ("user", "item"):
        found = [names.index(role)] if role in names else usual_columns(table, role, ())
        if len(found) == 1:
            expressions[role] = id_expression(database, table, found[0])[0]
    if "item" not in expressions or not expressions.keys() & {"user", "query"}:
        has = f"Its columns are: {listing(table)}" if table.named else "It has no header"
        raise EnsueError(f"The lists in {table.label} need the columns 'item', and 'user' or 'query'. {has}.")
    return expressions


def _checked_rows(database: Database, table: Table, expressions: dict[str, str]) -> str:
    """A view of the rows, which have no blanks. Of the two sides that `recommend --all` writes, it keeps the users'."""
    names = [plain(name) for name in table.names]
    kept = f"CAST(c{names.index('side')} AS VARCHAR) IS DISTINCT FROM 'item'" if "side" in names else "true"
    selected = ", ".join(f'{value} AS "{role}"' for role, value in expressions.items())
    rows = database.create(
        "VIEW", f"SELECT {selected}, {literal(table.label)} AS label, line FROM {table.relation} WHERE {kept}"
    )
    for role in expressions:
        if blank := first_row(database, rows, "NULL", f'"{role}" IS NULL'):
            raise EnsueError(f"{blank[0]}: the {role} is blank. Fill it in, or remove the row.")
        is_bad = f"""coalesce(isnan(TRY_CAST("{role}" AS DOUBLE)), true)"""
        if role in _NUMBERS and (bad := first_row(database, rows, f'"{role}"', is_bad)):
            raise EnsueError(f"{bad[0]}: the {role} {shown(bad[1])} is no number. Correct it, or remove the row.")
    return rows
