"""The columns of event types and event values."""

import numpy as np

from ensue import limits
from ensue.errors import EnsueError
from ensue.io.database import Database
from ensue.io.reading.id_column import encode
from ensue.io.reading.table import first_row, number_expression, shown


def read_types(database: Database, rows: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """int16 codes for the `type` column, and the sorted types. Spellings that differ only in letter case are one."""
    spellings = database.rows(
        f"SELECT type FROM {rows} GROUP BY type ORDER BY count(*) DESC, type LIMIT {10 * limits.MAX_TYPES}"
    )
    commonest: dict[str, str] = {}
    for (text,) in spellings:
        commonest.setdefault(_folded(text), text.strip())
    if len(commonest) > limits.MAX_TYPES or len(spellings) == 10 * limits.MAX_TYPES:
        examples = ", ".join(shown(text) for (text,) in spellings[:3])
        raise EnsueError(
            f"The log has more than {limits.MAX_TYPES} event types, such as {examples}. "
            "Check --type-col, or keep fewer with --where."
        )
    types = tuple(sorted(commonest.values()))
    codes, texts = encode(database, rows, "type")
    merged = np.array([types.index(commonest[_folded(text)]) for text in texts], dtype=np.int16)
    return merged[codes], types


def _folded(text: str) -> str:
    return text.strip().casefold()


def read_values(database: Database, rows: str) -> np.ndarray:
    """float32 for the `value` column, with NaN for a blank."""
    number = f"TRY_CAST({number_expression('value')} AS FLOAT)"
    if faulty := first_row(database, rows, "value", f"value IS NOT NULL AND NOT coalesce(isfinite({number}), false)"):
        common = database.rows(
            f"SELECT value FROM {rows} WHERE value IS NOT NULL GROUP BY value ORDER BY count(*) DESC, value LIMIT 8"
        )
        raise EnsueError(
            f"{faulty[0]}: the value {shown(faulty[1])} is not a plain number such as 4 or 1234.5. "
            f"The column's commonest values are {', '.join(shown(text) for (text,) in common)}. "
            "Correct it, name a blank with --null, or check --value-col. For kinds of event, use --type-col."
        )
    return database.arrays(f"SELECT coalesce({number}, CAST('nan' AS FLOAT)) FROM {rows}")[0]
