"""What goes into a store, and what comes out."""

import json
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ensue.data.aliases import Aliases
from ensue.data.context import PREFIX, Context
from ensue.data.events import Side
from ensue.data.ids import Ids
from ensue.data.impressions import Impressions
from ensue.data.log import Log
from ensue.data.task import ACTOR, TYPE, VALUE, Feedback
from ensue.errors import EnsueError
from ensue.storage.live.schema import EVENTS

Row = dict[str, Any]  # a catalogue change: its id under "user" or "item", and the columns that it sets
Times = dict[str, int]  # when each column of a row was set
_TYPE = list(EVENTS.types).index("type")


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
    received: int | None = None  # when it arrived, if its sender stated `time`; otherwise `time` is that
    context: str | None = None  # JSON
    actor: Side | None = None  # None for the user


class ServedList(NamedTuple):
    list_id: str
    time: int  # nanoseconds, by the server's clock
    side: Side  # of the query user
    user: str | None  # the query user; None if anonymous
    experiment: str  # the variants that were running and their shares, such as "old:10"; empty without any
    variant: str
    model_version: str
    items: Sequence[str]  # best first; an erased one is blank, so the others keep their positions
    models: str = ""  # which model each variant of the experiment had
    placement: str = ""
    offset: int = 0  # the entries on earlier pages
    propensities: Sequence[float] | None = None
    context: Context | None = None

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> "ServedList":
        *columns, items, models, details = row
        return cls._make([*columns, json.loads(items), models, "", 0, None, None])._replace(**from_json(details))

    def row(self) -> tuple[Any, ...]:
        details = {name: getattr(self, name) for name in ("placement", "offset", "propensities", "context")}
        return (*self[:7], json.dumps(self.items), self.models, to_json(details))


class Alias(NamedTuple):
    visitor: str
    user: str
    time: int


def to_json(details: Mapping[str, Any]) -> str | None:
    """Of the entries that hold something."""
    filled = {name: value for name, value in details.items() if value}
    return json.dumps(filled) if filled else None


def from_json(text: str | None) -> dict[str, Any]:
    return json.loads(text) if text else {}


class Cursor(NamedTuple):
    """How far a store has been read. Only the store looks inside."""

    store: str
    erasure: int
    event: int
    change: int
    impression: int = 0
    alias: int = 0


@dataclass(frozen=True)
class Changes:
    rows: dict[Side, list[Row]]  # one for each id, with the latest value of each column that was set
    times: dict[Side, list[Times]]  # beside `rows`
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
    times: dict[Side, list[Times]]
    stale: bool  # what was read before no longer holds, after an erasure or a restored backup: start again
    aliases: Aliases
    impressions: Impressions | None  # a bounded number: while there are any, more may follow


def log_of(pages: Iterable[Sequence[tuple[Any, ...]]], feedback: Feedback) -> tuple[np.ndarray, Log]:
    """(positions, log) of rows of the table of events, as a model can read them.

    A model without types reads every event, and all but a hide as a choice.
    One with types leaves out those of a type that it lacks.
    """
    positions, log = _coded(pages, partial(_type_code, feedback=feedback))
    fields = feedback.readable(log.fields[TYPE], log.fields[VALUE])
    fields |= {name: log.fields[name] for name in log.labels}
    if feedback.has_actors:
        fields[ACTOR] = log.fields[ACTOR]
    log = replace(log, fields=fields, types=feedback.type_names if feedback.types else ())
    return positions, feedback.with_context(log)


def log_of_every_type(rows: Sequence[tuple[Any, ...]]) -> Log:
    """With type codes that are good only for comparing."""
    codes: dict[str | None, int] = {}
    return _coded([rows], lambda name: codes.setdefault(name, len(codes)))[1]


def _coded(
    pages: Iterable[Sequence[tuple[Any, ...]]], type_code: Callable[[str | None], int | None]
) -> tuple[np.ndarray, Log]:
    users = Ids()
    items = Ids()
    contexts = Ids()
    skipped: Counter[str] = Counter()
    integers = [array("q") for _ in range(9)]
    values = array("f")
    for page in pages:
        codes = {name: type_code(name) for name in {row[_TYPE] for row in page}}
        skipped.update(f"the unknown type '{row[_TYPE]}'" for row in page if codes[row[_TYPE]] is None)
        readable = [row for row in page if codes[row[_TYPE]] is not None]
        if not readable:
            continue
        columns = zip(*readable, strict=True)
        positions, user_texts, item_texts, times, keys, names, amounts, _, arrivals, texts, actors = columns
        coded: tuple[Sequence[int], ...] = (
            positions,
            users.add(user_texts).tolist(),
            items.add(item_texts).tolist(),
            times,
            [key or 0 for key in keys],
            [codes[name] or 0 for name in names],
            [received is None for received in arrivals],
            contexts.add(text or "{}" for text in texts).tolist(),
            [actor == "item" for actor in actors],
        )
        for column, more in zip(integers, coded, strict=True):
            column.extend(more)
        values.extend(np.nan if amount is None else amount for amount in amounts)
    position, user, item, time, key, types, stamped, context, by_item = map(np.array, integers)
    distinct = [json.loads(text) for text in contexts.texts]
    context_names = {name for each in distinct for name in each}
    labels = {PREFIX + name: [each.get(name, "") for each in distinct] for name in sorted(context_names)}
    fields: dict[str, np.ndarray] = {
        TYPE: types.astype(np.int16),
        VALUE: np.array(values, dtype=np.float32),
        ACTOR: by_item.astype(np.int8),
    }
    return position, Log(
        user.astype(np.int32),
        item.astype(np.int32),
        time,
        users,
        items,
        skipped=dict(skipped),
        event_keys=key.view(np.uint64),
        fields=fields | dict.fromkeys(labels, context),
        labels=labels,
        stamped=stamped.astype(bool),
    )


def _type_code(name: str | None, feedback: Feedback) -> int | None:
    try:
        return feedback.type_code(name)
    except EnsueError:
        return None if feedback.types else 0
