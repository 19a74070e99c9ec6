"""Fields inside records, reached by a dotted path such as properties.product_id."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ensue.io.database import Database, literal
from ensue.io.reading.table import Table, is_nested, shown, with_columns

_HINT_ROWS = 20


def pointer(keys: Iterable[str]) -> str:
    """SQL for the JSON pointer to a field."""
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1").replace("\0", "") for key in keys))


def with_paths(database: Database, table: Table, names: Iterable[str]) -> Table:
    """The table with a column for each of `names` that is a path to a field which some row has."""
    fields = {}
    for name in names:
        for index, column in enumerate(table.names):
            if name not in table.names and name.lower().startswith(f"{column.lower()}."):
                field = _field(database, table, index, name[len(column) + 1 :].split("."))
                if database.first(f"SELECT 1 FROM {table.relation} WHERE {field} IS NOT NULL"):
                    fields[name] = field
    return with_columns(database, table, fields)


def _field(database: Database, table: Table, index: int, keys: list[str]) -> str:
    value = f"c{index}"
    kind: Any = database.connection.table(table.relation).select(value).types[0]
    while keys and kind.id == "struct" and keys[0] in dict(kind.children):  # a struct's fields keep their types
        value, kind = f"struct_extract({value}, {literal(keys[0])})", dict(kind.children)[keys[0]]
        keys = keys[1:]
    return f"json_extract_string({_as_json(value, str(kind))}, {pointer(keys)})" if keys else value


def _as_json(value: str, kind: str) -> str:
    return f"to_json({value})" if is_nested(kind) else f"TRY_CAST(CAST({value} AS VARCHAR) AS JSON)"


def paths_hint(database: Database, table: Table) -> str:
    """Sentences on the nested fields and the lists of records in the first rows; empty if they have none."""
    cells = ", ".join(_as_json(f"c{index}", kind) for index, kind in enumerate(table.types))
    paths: dict[str, None] = {}
    lists: dict[str, None] = {}
    for row in database.rows(f"SELECT {cells} FROM {table.relation} LIMIT {_HINT_ROWS}"):
        for name, cell in zip(table.names, row, strict=True):
            if cell and cell.startswith("{"):
                paths.update(dict.fromkeys(_paths(name, json.loads(cell))))
            elif cell and cell.startswith("[{"):
                lists[shown(name)] = None
    listed = ", ".join(path for path in list(paths)[:40] if path.isprintable() and len(path) <= 80)
    hint = f" Name a nested field by its path: {listed}." if listed else ""
    if lists:
        hint += f" To use the lists in {' or '.join(lists)}, export a row for each entry (in SQL, with UNNEST)."
    return hint


def _paths(prefix: str, record: dict[str, Any]) -> Iterator[str]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _paths(f"{prefix}.{key}", value)
        elif not isinstance(value, list):
            yield f"{prefix}.{key}"
