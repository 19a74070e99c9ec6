"""A column of ids: kept as text, and turned into codes inside the database."""

from hashlib import md5

import numpy as np

from ensue import limits
from ensue.data.ids import PADDING
from ensue.errors import EnsueError, mention
from ensue.io.database import Database, literal
from ensue.io.reading.nested import paths_hint
from ensue.io.reading.table import (
    Table,
    all_match,
    first_cells,
    first_row,
    is_float,
    is_integer,
    is_nested,
    shown,
    trimmed_text,
)

_NO_BREAK = "\N{NO-BREAK SPACE}"
_WHOLE_FLOAT = r"-?(0|[1-9]\d*)\.0"
_LONG_FLOAT = r"-?\d(\.\d+)?e\+(1[5-9]|[2-9]\d)"
_GUARDED_FORMULA = r"^'('*\s*[=@+-])"  # an apostrophe keeps a spreadsheet from running such an id
_LIST_OR_RECORD = r"""\[(["'\d{].*)?\]|\{(\s*u?["'].*:.*)?\}"""


def event_key(text: str) -> int:
    """A stable 64-bit key for an event's own id; never 0, which stands for no id."""
    digest = md5(text.encode(errors="surrogatepass"), usedforsecurity=False).hexdigest()
    return max(int(digest[:16], 16), 1)


def event_key_expression(text: str) -> str:
    """`event_key` in SQL; 0 for NULL."""
    return f"CASE WHEN {text} IS NULL THEN 0 ELSE greatest(CAST('0x' || left(md5({text}), 16) AS UBIGINT), 1) END"


def text_expression(database: Database, table: Table, index: int) -> tuple[str, bool]:
    """SQL for a column as text (NULL where blank), and whether the column holds integers."""
    column, kind = f"c{index}", table.types[index]
    text = f"CAST({column} AS VARCHAR)"
    if table.trimmed and index < len(table.names) - table.added:
        return column, False
    if is_nested(kind):
        raise _not_ids(database, table, index)
    if is_integer(kind):
        return text, True
    if is_float(kind):
        return _float_text(database, table, index)
    if kind.startswith("DECIMAL"):
        return f"rtrim(rtrim({text}, '0'), '.')", False
    if kind == "BLOB":
        text = _binary_text(database, table, column)
    return f"nullif({trimmed_text(text, PADDING)}, '\\N')", False


def id_expression(database: Database, table: Table, index: int) -> tuple[str, bool]:
    """`text_expression` for ids, which are never lists or records, and read the same from a frame and from its CSV."""
    text, whole = text_expression(database, table, index)
    if table.types[index] not in ("VARCHAR", "JSON"):
        return text, whole
    cells = first_cells(database, table, index)
    is_sequence = table.names[index].endswith(":token_seq") and any(" " in cell for cell in cells)  # RecBole's lists
    if is_sequence or all_match(_LIST_OR_RECORD, cells):
        raise _not_ids(database, table, index)
    # One scan finds the few ids that need a closer look.
    is_odd = f"prefix({text}, chr(39)) OR contains({text}, 'e+')" if table.marks & {"'", "+"} else "false"
    is_odd += f" OR prefix({text}, '[') OR prefix({text}, '{{')" if table.json else ""
    odd = database.create("TABLE", f"SELECT DISTINCT {text} AS id FROM {table.relation} WHERE {is_odd}")
    if table.json and database.first(f"SELECT 1 FROM {odd} WHERE id[1] IN ('[', '{{') AND json_valid(id)"):
        raise _not_ids(database, table, index)
    if database.first(f"SELECT 1 FROM {odd} WHERE regexp_full_match(id, '{_LONG_FLOAT}')"):
        raise _inexact(table, index)
    if has_whole_floats(database, table, index):
        return f"({text})[:-3]", False
    if table.trimmed and database.first(f"SELECT 1 FROM {odd} WHERE prefix(id, chr(39))"):
        return f"regexp_replace({text}, {literal(_GUARDED_FORMULA)}, '\\1')", False
    return text, False


def has_whole_floats(database: Database, table: Table, index: int) -> bool:
    """Whether a file has only ids such as 7.0, as pandas writes integers once one of them is missing."""
    cells = first_cells(database, table, index) if table.types[index] == "VARCHAR" and not table.frame else []
    if not all_match(_WHOLE_FLOAT, cells):
        return False
    return not database.first(f"SELECT 1 FROM {table.relation} WHERE NOT regexp_full_match(c{index}, '{_WHOLE_FLOAT}')")


def _not_ids(database: Database, table: Table, index: int) -> EnsueError:
    remedy = paths_hint(database, table) or " Give each id a row of its own."
    return EnsueError(f"In {table.label}, the column {shown(table.names[index])} holds lists or records.{remedy}")


def _inexact(table: Table, index: int) -> EnsueError:
    return EnsueError(
        f"In {table.label}, the column {shown(table.names[index])} holds ids as floating-point numbers too large to "
        "be exact, so different ones would count as one. Export or load it as text, from where the digits are whole."
    )


def _float_text(database: Database, table: Table, index: int) -> tuple[str, bool]:
    """pandas turns a column of integers into floats as soon as one is missing."""
    column = f"c{index}"
    whole, largest = database.first(
        f"SELECT bool_and({column} = floor({column})), max(abs({column})) "
        f"FROM {table.relation} WHERE NOT isnan({column})"
    )
    if (largest or 0) >= 2 ** (24 if table.types[index] == "FLOAT" else 53):
        raise _inexact(table, index)
    value = f"CAST({column} AS BIGINT)" if whole else column
    return f"CASE WHEN NOT isnan({column}) THEN CAST({value} AS VARCHAR) END", bool(whole)


def _binary_text(database: Database, table: Table, column: str) -> str:
    """Older programs store text as bytes. Bytes that are not all text are spelt in hexadecimal."""
    if database.first(f"SELECT 1 FROM {table.relation} WHERE {column} IS NOT NULL AND TRY(decode({column})) IS NULL"):
        return f"lower(hex({column}))"
    return f"decode({column})"


def encode(database: Database, rows: str, text: str) -> tuple[np.ndarray, list[str]]:
    """An int32 code for each row's `text` (SQL, never NULL), and the sorted texts that the codes stand for.

    A join returns rows in any order, so they need a rising `ordinal`. Numbering them here would keep it to one thread.
    """
    distinct = database.create("TABLE", f"SELECT DISTINCT {text} AS text FROM {rows} ORDER BY 1")
    positions, found = database.arrays(
        f"SELECT CAST(ordinal AS UINTEGER), CAST(code AS INTEGER) FROM (SELECT {text} AS text, ordinal FROM {rows}) "
        f"JOIN (SELECT text, row_number() OVER (ORDER BY rowid) - 1 AS code FROM {distinct}) USING (text)"
    )
    codes = np.full(int(positions.max(initial=0)) + 1, -1, dtype=np.int32)
    codes[positions] = found
    (texts,) = database.arrays(f"SELECT text FROM {distinct}")
    database.rows(f"DROP TABLE {distinct}")
    return codes[codes >= 0], texts.tolist()


def encode_ids(database: Database, rows: str, side: str) -> tuple[np.ndarray, list[str]]:
    """`encode` for the column "user" or "item", within the limits on ids."""
    column = f'"{side}"'
    codes, texts = encode(database, rows, column)
    if _NO_BREAK in "".join(texts):  # pasted from a web page, it looks the same as a space
        known = set(texts)
        spaced = (text.replace(_NO_BREAK, " ") if text.replace(_NO_BREAK, " ") in known else text for text in texts)
        distinct, merged = np.unique(np.array(list(spaced), dtype=object), return_inverse=True)
        codes = merged.astype(np.int32)[codes]
        texts = distinct.tolist()
    if len(texts) > limits.MAX_IDS:
        raise EnsueError(
            f"The log has {len(texts):,} {side}s; the limit is {limits.MAX_IDS:,}. "
            f"Check {mention(f'--{side}-col')}, or use {mention('--where')}."
        )
    too_long = f"length({column}) > {limits.MAX_ID_LENGTH}"
    if max(map(len, texts)) > limits.MAX_ID_LENGTH and (found := first_row(database, rows, column, too_long)):
        raise EnsueError(
            f"{found[0]}: the {side} {shown(found[1])} is longer than {limits.MAX_ID_LENGTH} characters. "
            f"Check {mention(f'--{side}-col')}, or shorten the ids."
        )
    return codes, texts
