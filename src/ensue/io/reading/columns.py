"""A small table, such as a batch of requests, as a list for each column that has a role."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from ensue.errors import EnsueError
from ensue.io.database import Database, literal
from ensue.io.reading.id_column import id_expression, text_expression
from ensue.io.reading.names import described_columns, plain, usual_columns
from ensue.io.reading.options import ReadOptions
from ensue.io.reading.sources import opened
from ensue.io.reading.table import Table, first_row, shown
from ensue.io.reading.time_column import read_times, time_expression

Columns = dict[str, list[Any]]
_NUMBERS = ("query", "rank", "score")


def read_columns(
    source: Any,
    choose: Callable[[Table], dict[str, int]],
    reading: ReadOptions | None = None,
    may_be_blank: Collection[str] = (),
) -> Columns:
    """The columns that `choose` gives by role: "time" as NumPy times, ranks and scores as floats, the rest as text."""
    result: Columns = {}
    with opened(source, ["id"]) as (database, tables):
        for table in tables:
            columns = _read(database, table, choose(table), reading or ReadOptions(), may_be_blank)
            if result and result.keys() != columns.keys():
                raise EnsueError(f"{table.label} has other columns than {tables[0].label}. Give them the same ones.")
            for role, values in columns.items():
                result.setdefault(role, []).extend(values)
    return result


def find_roles(
    table: Table, required: Sequence[str], optional: Sequence[str] = (), reading: ReadOptions | None = None
) -> dict[str, int]:
    """A role's column has the role's own name, or the name that it had in the log, or a usual one."""
    names = [plain(name) for name in table.names]
    columns: dict[str, int] = {}
    for role in (*required, *optional):
        own_names = (role, plain(str(getattr(reading, role, None) or role)))
        found = [names.index(name) for name in own_names if name in names][:1]
        if not found and role in ("user", "item", "time", "title"):
            found = usual_columns(table, role, tuple(columns.values()))
        if len(found) > 1:
            either = " or ".join(shown(table.names[index]) for index in found)
            raise EnsueError(f"In {table.label}, the {role} could be {either}. Rename the right one to '{role}'.")
        if table.named and found:
            columns[role] = found[0]
        elif role in required:
            raise EnsueError(f"{table.label} needs a column named '{role}'. {described_columns(table)}")
    return columns


def _read(
    database: Database, table: Table, columns: dict[str, int], reading: ReadOptions, may_be_blank: Collection[str]
) -> Columns:
    selected = ", ".join(f'{_cell(database, table, role, index)} AS "{role}"' for role, index in columns.items())
    rows = database.create("TABLE", f"SELECT {selected}, {literal(table.label)} AS label, line FROM {table.relation}")
    result: Columns = {}
    for role in columns:
        cell = f'"{role}"'
        if role == "time" and not database.first(f"SELECT 1 FROM {rows} WHERE time IS NOT NULL"):
            continue
        if role not in may_be_blank and (blank := first_row(database, rows, "NULL", f"{cell} IS NULL")):
            raise EnsueError(f"{blank[0]}: the {role} is blank. Fill it in, or remove the row.")
        if role in _NUMBERS:
            if bad := first_row(database, rows, cell, f"coalesce(isnan(TRY_CAST({cell} AS DOUBLE)), true)"):
                raise EnsueError(f"{bad[0]}: the {role} {shown(bad[1])} is no number. Correct it, or remove the row.")
            cell = f"CAST({cell} AS DOUBLE)"
        if role == "time":
            times, _ = reading.as_in_the_log(partial(read_times, database, rows))
            result[role] = list(times.astype("datetime64[ns]"))
        else:
            result[role] = database.arrays(f"SELECT {cell} FROM {rows}")[0].tolist()
    return result


def _cell(database: Database, table: Table, role: str, index: int) -> str:
    if role == "time":
        return time_expression(f"c{index}", table.types[index])
    if role in ("user", "item"):
        return id_expression(database, table, index)[0]
    return text_expression(database, table, index)[0] if role == "title" else f"CAST(c{index} AS VARCHAR)"
