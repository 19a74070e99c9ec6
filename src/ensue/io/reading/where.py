"""--where: one SQL condition on a log's own columns, which works on numbers although files are read as text."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import duckdb

from ensue.errors import EnsueError
from ensue.io.database import Database, first_line, identifier, literal
from ensue.io.reading.names import named_column
from ensue.io.reading.table import Table, shown

Node = dict[str, Any]
_EXAMPLE = 'Write one condition, such as "Quantity > 0" or "event = \'buy\'".'
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**", "^", "abs", "round", "floor", "ceil", "sign", "sqrt", "ln", "log"}
_NO_NUMBER = "('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none')"


def _children(value: Any) -> Iterator[Node]:
    """The nearest expressions inside a part of DuckDB's syntax tree."""
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(part, dict) and "class" in part:
            yield part
        else:
            yield from _children(part)


def _walk(node: Node) -> Iterator[tuple[Node, Node]]:
    """Every expression below `node`, after its parent."""
    for child in _children(node):
        yield node, child
        yield from _walk(child)


def _parse(database: Database, condition: str) -> list[tuple[Node, Node]]:
    # Only a single expression parses both bare and in brackets.
    for query in (f"SELECT 1 WHERE {condition}\n", f"SELECT 1 WHERE ({condition}\n)"):
        tree = json.loads(database.first(f"SELECT json_serialize_sql({literal(query)})")[0])
        if tree["error"] or len(tree["statements"]) != 1:
            reason = tree.get("error_message", "more than one statement").partition("\n")[0]
            raise EnsueError(f"--where {shown(condition)} is not a condition ({reason}). {_EXAMPLE}")
    nodes = list(_walk(tree))
    if any(node["class"] in ("SUBQUERY", "STAR", "WINDOW") for _, node in nodes):
        raise EnsueError(f"--where can only look at the columns of one row. {_EXAMPLE}")
    # The rows are scanned once for each column, and every scan must keep the same ones.
    if any(node.get("function_name") in ("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid") for _, node in nodes):
        raise EnsueError('--where cannot be random. For a sample, use a condition such as "hash(user_id) % 10 = 0".')
    return nodes


def _wants_number(parent: Node) -> bool | None:
    """Whether a column inside `parent` is meant as a number; None where only its values can tell."""
    if parent.get("class") == "FUNCTION":
        return parent["function_name"] in _ARITHMETIC
    if parent.get("class") in ("CAST", None):
        return False
    for sibling in _children(parent):
        if sibling["class"] == "CONSTANT":
            return not _is_text(sibling)
    return None


def _is_text(constant: Node) -> bool:
    kind = constant["literal"]["kind"] if "literal" in constant else constant["value"]["type"]["id"]  # DuckDB 2, 1
    return kind in ("STRING", "VARCHAR", "BOOLEAN")


def _as_number(database: Database, table: Table, index: int, required: bool) -> str:
    """SQL for a text column as numbers; the column itself if it holds other text and numbers are not `required`."""
    column = f"c{index}"
    # A comma before exactly three digits may mark thousands, so it is not taken for a decimal point.
    text = rf"regexp_replace({column}, '^([-+]?\d+),(\d{{1,2}}|\d{{4,}})$', '\1.\2')"
    given = f"lower({column}) NOT IN {_NO_NUMBER}"
    query = f"SELECT line, {column} FROM {table.relation} WHERE {given}"
    if other := database.first(f"{query} AND TRY_CAST({text} AS DOUBLE) IS NULL"):
        if not required:
            return column
        raise EnsueError(
            f"{table.label}, data row {other[0]}: --where needs a number in {shown(table.names[index])}, not "
            f"{shown(other[1])}. Correct the value, or compare the column with text in single quotes."
        )
    fractional = database.first(rf"{query} AND NOT regexp_full_match({column}, '[-+]?\d{{1,18}}')")
    return f"CASE WHEN {given} THEN TRY_CAST({text} AS {'DOUBLE' if fractional else 'BIGINT'}) END"


def with_condition(database: Database, table: Table, condition: str) -> Table:
    """The table with one more column, `wanted`, which is true where the condition is."""
    uses: dict[str, set[bool | None]] = {}
    for parent, node in _parse(database, condition):
        if node["class"] == "COLUMN_REF":
            uses.setdefault(node["column_names"][-1].lower(), set()).add(_wants_number(parent))
    columns = ["NULL AS ensue_nothing"]
    for name, wishes in uses.items():
        index = named_column(table, name, "--where, where text goes in single quotes")
        numeric = table.types[index] == "VARCHAR" and (True in wishes or False not in wishes)
        value = _as_number(database, table, index, required=True in wishes) if numeric else f"c{index}"
        columns.append(f"{value} AS {identifier(name)}")
    own = [*(f"c{index}" for index in range(len(table.names))), "line"]
    hidden = ", ".join(f"{column} AS ensue_{column}" for column in own)
    restored = ", ".join(f"ensue_{column} AS {column}" for column in own)
    query = (
        f"SELECT {restored}, coalesce(CAST(({condition}\n) AS BOOLEAN), false) AS wanted "
        f"FROM (SELECT {hidden}, {', '.join(columns)} FROM {table.relation})"
    )
    (now,) = database.first("SELECT CAST(now() AS VARCHAR)")
    for name in ("now", "get_current_timestamp", "transaction_timestamp"):  # every scan must see the same present
        database.rows(f"CREATE TEMP MACRO IF NOT EXISTS {name}() AS CAST({literal(now)} AS TIMESTAMPTZ)")
    try:
        view = database.create("VIEW", query)
        database.rows(f"SELECT bool_or(wanted) FROM {view}")
    except duckdb.Error as error:
        raise EnsueError(f"--where {shown(condition)} cannot be applied ({first_line(error)}). {_EXAMPLE}") from None
    return replace(table, relation=view)
