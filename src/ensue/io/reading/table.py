"""One input, whatever its format, as a relation in the database."""

import re
from dataclasses import dataclass, field

from ensue.io.database import Database, literal

_MISSING = "('NA', 'N/A', 'n/a', '#N/A', 'NaN', 'nan', 'NaT', 'NULL', 'null', 'None', '\\N')"


@dataclass(frozen=True)
class Table:
    """`relation` has the data rows in order, numbered from 1 in `line`, with the columns c0, c1, ..."""

    relation: str
    label: str  # how messages name it
    names: list[str]
    types: list[str]  # DuckDB's
    named: bool = True  # False where the names are made up, for want of a header
    frame: bool = False
    skipped: dict[str, int] = field(default_factory=dict)  # lines that might have been rows, by cause


def numbered(database: Database, relation: str) -> tuple[str, list[str]]:
    """A view of `relation` in the shape that `Table` describes, and the types of its columns."""
    types = list(database.types(relation).values())
    columns = ", ".join(f"c{index}" for index in range(len(types)))
    query = f"SELECT *, row_number() OVER () AS line FROM {relation} AS source({columns})"
    return database.create("VIEW", query), types


def made_up_names(count: int) -> list[str]:
    return [f"column{position}" for position in range(1, count + 1)]


def is_integer(kind: str) -> bool:
    return re.fullmatch(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|DECIMAL\(\d+,0\)", kind) is not None


def is_float(kind: str) -> bool:
    return kind in ("FLOAT", "DOUBLE")


def is_instant(kind: str) -> bool:
    return kind == "DATE" or (kind.startswith("TIMESTAMP") and not kind.endswith("]"))


def trimmed_text(text: str, padding: str = " ") -> str:
    """SQL for `text` without the characters of `padding` around it; NULL if nothing is left."""
    # DuckDB's trim costs many times more than looking at the two ends.
    padded = [f"{end}({text}, {literal(character)})" for character in padding for end in ("prefix", "suffix")]
    trim = f"nullif(trim({text}, {literal(padding)}), '')"
    return f"CASE WHEN {' OR '.join(padded) or 'false'} THEN {trim} ELSE nullif({text}, '') END"


def unless_missing(column: str) -> str:
    """SQL for a column of times or numbers as text; NULL where it is blank or says that its value is missing."""
    text = trimmed_text(f"CAST({column} AS VARCHAR)")
    return f"CASE WHEN {text} NOT IN {_MISSING} THEN {text} END"


def number_expression(text: str) -> str:
    """SQL for `text` with a decimal comma as a point. A comma before exactly three digits may mark thousands."""
    return rf"regexp_replace({text}, '^([-+]?\d+),(\d{{1,2}}|\d{{4,}})$', '\1.\2')"


def shown(value: object) -> str:
    """A user's value for a message: quoted, short, and with control characters spelt out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def first_row(database: Database, rows: str, value: str, condition: str) -> tuple[str, str] | None:
    """Where the first of `rows` (with `label` and `line`) that meets `condition` is, and its `value` as text."""
    found = database.first(f"SELECT label, line, CAST({value} AS VARCHAR) FROM {rows} WHERE {condition}")
    return (f"{found[0]}, data row {found[1]}", found[2]) if found else None
