"""A column of ids: kept as text, and turned into codes inside the database."""

from hashlib import md5

import numpy as np

from ensue import limits
from ensue.errors import EnsueError
from ensue.io.database import Database
from ensue.io.reading.table import Table, first_row, is_float, is_integer, shown


def event_key(text: str) -> int:
    """A stable 64-bit key for an event's own id; never 0, which stands for no id."""
    digest = md5(text.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()
    return max(int(digest[:16], 16), 1)


def event_key_expression(text: str) -> str:
    """`event_key` in SQL; 0 for NULL."""
    return f"CASE WHEN {text} IS NULL THEN 0 ELSE greatest(CAST('0x' || left(md5({text}), 16) AS UBIGINT), 1) END"


def id_expression(database: Database, table: Table, index: int) -> tuple[str, bool]:
    """SQL for a column's ids as text (NULL where blank), and whether the column holds integers."""
    column, kind, name = f"c{index}", table.types[index], shown(table.names[index])
    if is_integer(kind):
        return f"CAST({column} AS VARCHAR)", True
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        raise EnsueError(f"In {table.label}, the column {name} holds lists or records. Give each id a row of its own.")
    if not is_float(kind):
        text = f"CAST({column} AS VARCHAR)"
        return f"CASE WHEN {text} >= '!' OR ltrim({text}) <> '' THEN {text} END", False
    # pandas turns a column of integers into floats as soon as one is missing.
    whole, largest = database.first(
        f"SELECT bool_and({column} = floor({column})), max(abs({column})) "
        f"FROM {table.relation} WHERE NOT isnan({column})"
    )
    if (largest or 0) >= 2 ** (24 if kind == "FLOAT" else 53):
        raise EnsueError(
            f"In {table.label}, the column {name} holds ids as floating-point numbers too large to be exact. "
            "Load it as text or as integers."
        )
    value = f"CAST({column} AS BIGINT)" if whole else column
    return f"CASE WHEN NOT isnan({column}) THEN CAST({value} AS VARCHAR) END", bool(whole)


def _distinct(database: Database, rows: str, text: str) -> str:
    return database.create("TABLE", f"SELECT DISTINCT {text} AS text FROM {rows} ORDER BY 1")


def _codes(database: Database, rows: str, text: str, distinct: str) -> tuple[np.ndarray, list[str]]:
    # Unlike a join, a cast to an enumeration keeps the order of the rows.
    name = database.new_name()
    database.rows(f"CREATE TYPE {name} AS ENUM (SELECT text FROM {distinct})")
    (codes,) = database.arrays(f"SELECT CAST(enum_code(CAST({text} AS {name})) AS INTEGER) FROM {rows}")
    (texts,) = database.arrays(f"SELECT text FROM {distinct}")
    database.rows(f"DROP TYPE {name}; DROP TABLE {distinct}")
    return codes, texts.tolist()


def encode(database: Database, rows: str, text: str) -> tuple[np.ndarray, list[str]]:
    """An int32 code for each row's `text` (SQL, never NULL), and the sorted texts that the codes stand for."""
    return _codes(database, rows, text, _distinct(database, rows, text))


def encode_ids(database: Database, rows: str, side: str) -> tuple[np.ndarray, list[str]]:
    """`encode` for the column "user" or "item", within the limits on ids."""
    column = f'"{side}"'
    distinct = _distinct(database, rows, column)
    count, longest = database.first(f"SELECT count(*), max(length(text)) FROM {distinct}")
    if count > limits.MAX_IDS:
        raise EnsueError(
            f"The log has {count:,} {side}s; the limit is {limits.MAX_IDS:,}. Check --{side}-col, or use --where."
        )
    too_long = f"length({column}) > {limits.MAX_ID_LENGTH}"
    if longest > limits.MAX_ID_LENGTH and (found := first_row(database, rows, column, too_long)):
        raise EnsueError(
            f"{found[0]}: the {side} {shown(found[1])} is longer than {limits.MAX_ID_LENGTH} characters. "
            f"Check --{side}-col, or shorten the ids."
        )
    return _codes(database, rows, column, distinct)
