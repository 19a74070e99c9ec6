"""Python values in, and pandas, Polars or Arrow tables out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ensue.core.ids import Ids, as_text
from ensue.errors import EnsueError
from ensue.io.frames import Columns, TableKind, make_table, table_kind
from ensue.jobs.workflows import Outcome
from ensue.storage.model_file import Saved


def several(values: Any) -> list[Any] | None:
    """The members of a list, array or column; None for a single value."""
    if table_kind(values):
        raise EnsueError("A whole table cannot stand for ids or times. Give one of its columns.")
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else None


def id_texts(ids: Any) -> list[str] | None:
    """One id or several, as text."""
    if ids is None:
        return None
    members = several(ids)
    return [as_text(each) for each in ([ids] if members is None else members)]


def lists_table(chunks: Iterable[Columns], saved: Saved) -> Any:
    """The chunks as one table. A side whose ids were integers has integers, unless a stranger's id is none."""
    parts, integer = list(chunks), {"user": saved.corpus.users.integer, "item": saved.corpus.items.integer}
    columns = {name: _joined([part[name] for part in parts], integer.get(name, False)) for name in parts[0]}
    return make_table(columns, saved.table_kind)


def _joined(parts: list[Any], integer: bool) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    values = [value for part in parts for value in part]
    if integer and None not in values and Ids(set(values)).whole():
        numbers = list(map(int, values))
        for kind in (np.int64, np.uint64):
            if np.iinfo(kind).min <= min(numbers, default=0) and max(numbers, default=0) <= np.iinfo(kind).max:
                return np.array(numbers, dtype=kind)
    return values or np.array([], dtype=str)  # an empty list would have no type


def results_table(outcome: Outcome, kind: TableKind | None) -> Any:
    protocol, rows = outcome.split.describe(), []
    for result in outcome.results:
        low, high = next(iter(result.intervals.values()))
        names = "targets", "unreachable", "uses_request_time", "fit_seconds"
        rows.append(
            {"model": result.model, "side": result.side, **result.metrics, "low": low, "high": high}
            | {name: getattr(result, name) for name in names}
            | {"split": protocol["split"], "split_hash": protocol["hash"]}
        )
    return make_table({name: [row[name] for row in rows] for name in rows[0]}, kind)
