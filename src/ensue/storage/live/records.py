"""What goes into a store, and what comes out."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ensue.data.events import Side
from ensue.data.ids import Ids
from ensue.data.log import Log
from ensue.data.task import TYPE, VALUE, Feedback
from ensue.errors import EnsueError

Row = dict[str, Any]  # a catalogue change: its id under "user" or "item", and the columns that it sets


class StoreError(EnsueError):
    """The store cannot be read or written at present."""


class LiveEvent(NamedTuple):
    user: str
    item: str
    time: int  # nanoseconds
    id: str | None = None
    type: str | None = None
    value: float | None = None
    list_id: str | None = None  # the served list that led to it


class ServedList(NamedTuple):
    list_id: str
    time: int  # nanoseconds, by the server's clock
    side: Side  # who asked
    asker: str | None  # None for a visitor
    experiment: str  # the variants that were running and their shares, such as "old:10"; empty without any
    variant: str
    model_version: str
    items: Sequence[str]  # best first


class Cursor(NamedTuple):
    """How far a store has been read. Only the store looks inside."""

    store: str
    erasures: int
    event: int
    change: int


@dataclass(frozen=True)
class Changes:
    rows: dict[Side, list[Row]]  # one for each id, with the latest value of each column that was set
    mark: str  # a model file that holds these changes keeps this, so that they are not applied again


@dataclass(frozen=True)
class Tail:
    """What was stored after a cursor.

    The log is led by the earlier events that the new ones repeat exactly. Those say which occurrence of its user,
    item and time each new event is.
    """

    cursor: Cursor
    log: Log
    positions: np.ndarray  # of each row of the log, as `Store.append` gave them
    is_new: np.ndarray
    rows: dict[Side, list[Row]]
    stale: bool  # what was read before no longer holds, after an erasure or a restored backup: start again


def log_of(pages: Iterable[Sequence[tuple[Any, ...]]], feedback: Feedback) -> tuple[np.ndarray, Log]:
    """(positions, log) of rows of position, time, key, user, item, type and value, as a model can read them.

    A model without types reads every event. One with types leaves out those of a type that it lacks.
    """
    users, items, skipped = Ids(), Ids(), dict[str, int]()
    integers, values = [array("q") for _ in range(6)], array("f")
    for page in pages:
        codes = {name: _type_code(name, feedback) for name in {row[5] for row in page}}
        readable = [codes[row[5]] is not None for row in page]
        for row in compress(page, np.logical_not(readable)):
            cause = f"the unknown type '{row[5]}'"
            skipped[cause] = skipped.get(cause, 0) + 1
        if not any(readable):
            continue
        *numbers, user_texts, item_texts, names, amounts = zip(*compress(page, readable), strict=True)
        type_codes = [codes[name] or 0 for name in names]
        coded = users.add(user_texts).tolist(), items.add(item_texts).tolist(), type_codes
        for column, more in zip(integers, (*numbers, *coded), strict=True):
            column.extend(more)
        values.extend(np.nan if amount is None else amount for amount in amounts)
    positions, times, keys, user, item, types = (np.array(column, dtype=np.int64) for column in integers)
    fields: dict[str, np.ndarray] = {TYPE: types.astype(np.int16), VALUE: np.array(values, dtype=np.float32)}
    return positions, Log(
        user.astype(np.int32),
        item.astype(np.int32),
        times,
        users,
        items,
        skipped=skipped,
        event_keys=keys.view(np.uint64),
        fields={name: fields[name] for name in feedback.fields},
        types=feedback.types,
    )


def _type_code(name: str | None, feedback: Feedback) -> int | None:
    try:
        return feedback.type_code(name) if feedback.types else 0
    except EnsueError:
        return None
