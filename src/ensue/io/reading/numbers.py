"""Numbers as spreadsheets write them: 4,5 and 1,234.5 and $20. Those such as 1,234 mean two things, and are refused."""

import numpy as np

from ensue.errors import EnsueError
from ensue.io.database import Database
from ensue.io.reading.table import first_row, shown

# How a spreadsheet saves a number of 12 digits or more: 4006381333931 becomes 4.00638E+12.
SHORTENED = r"\d([.,]\d{1,5})?E\+[12]\d"
_DECORATION = "[$€£¥]|[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_COMMA_THOUSANDS = r"[-+]?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})"
_DECIMAL_COMMA = r"[-+]?(\d+,(\d{1,2}|\d{4,})|\d{1,3}(\.\d{3})+,\d+)"
_PLAIN = "abs(number) < 3.4e38", "a plain number such as 4 or 1234.5"
# For each role of numbers: what its column may hold, in SQL and in words.
NUMBERS = dict.fromkeys(("value", "quantity", "query", "rank"), _PLAIN) | {
    "score": ("NOT isnan(number)", "a number"),
    "position": ("number BETWEEN 0 AND 1e6 AND number = floor(number)", "a whole number from 1 to 1,000,000"),
    "propensity": ("number > 0 AND number <= 1", "a probability above 0 and at most 1"),
    "clicked": ("number >= 0 AND isfinite(number)", "1 or 0, true or false"),
}


def number_expression(text: str, kind: str = "DOUBLE") -> str:
    """SQL for `text` as a number of this kind; NULL where it is none."""
    signed = rf"regexp_replace({text}, '^\x{{2212}}(.*)|^\((.*)\)$|^(.*\d)-$', '-\1\2\3')"  # as ledgers write it
    bare = f"regexp_replace({signed}, '{_DECORATION}', '', 'g')"
    respelt = (
        f"CASE WHEN regexp_full_match({bare}, '{_COMMA_THOUSANDS}') THEN replace({bare}, ',', '') "
        f"WHEN regexp_full_match({bare}, '{_DECIMAL_COMMA}') THEN replace(replace({bare}, '.', ''), ',', '.') "
        f"WHEN NOT regexp_matches({text}, '\\d \\d{{1,2}}\\b') THEN {bare} END"
    )
    return f"coalesce(TRY_CAST({text} AS {kind}), TRY_CAST({respelt} AS {kind}))"


def is_no_number(database: Database, rows: str, text: str) -> str:
    """SQL that is true where `text` is not blank, and is no number or an ambiguous one."""
    faulty = f"({text} IS NOT NULL AND {number_expression(text)} IS NULL)"
    has_comma = f"contains({text}, ',') AND regexp_matches({text}, ',\\d{{1,2}}\\D*$')"
    if database.first(f"SELECT 1 FROM {rows} WHERE {has_comma}"):  # beside 20,25 the point of 1.234 may mark thousands
        return rf"({faulty} OR regexp_full_match({text}, '\D*\d{{1,3}}\.\d{{3}}\D*'))"
    return faulty


def read_numbers(database: Database, rows: str, role: str, remedy: str = "Correct it, or remove the row") -> np.ndarray:
    """float64 for a role's column, with NaN for a blank."""
    cell = f'"{role}"'
    numbers = f"(SELECT *, {number_expression(cell)} AS number FROM {rows})"
    is_valid, words = NUMBERS[role]
    if faulty := first_row(database, numbers, cell, f"{is_no_number(database, rows, cell)} OR NOT ({is_valid})"):
        counted = f"SELECT {cell} FROM {rows} WHERE {cell} IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 8"
        common = ", ".join(shown(text) for (text,) in database.rows(counted))
        raise EnsueError(
            f"{faulty[0]}: the {role} {shown(faulty[1])} is not {words}. The column's commonest values are {common}. "
            f"{remedy}."
        )
    return database.arrays(f"SELECT coalesce(number, CAST('nan' AS DOUBLE)) FROM {numbers}")[0]
