"""Events as rows, and which posted ones the store has had before."""

import hashlib
import json
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ensue.data.identity import copies
from ensue.io.reading import event_key
from ensue.storage.live.database import Database, Values
from ensue.storage.live.records import LiveEvent, log_of_every_type
from ensue.storage.live.schema import ERASED_EVENTS, EVENTS


class EventRow(NamedTuple):
    """A row of the table, after its position."""

    user: str
    item: str
    time: int
    key: int | None
    type: str | None
    value: float | None
    list_id: str | None
    received: int | None
    context: str | None
    actor: str | None

    @classmethod
    def of(cls, event: LiveEvent) -> "EventRow":
        signed = None if event.id is None else (event_key(event.id) + 2**63) % 2**64 - 2**63
        return cls._make((*event[:3], signed, *event[4:]))

    @property
    def stated_time(self) -> int | None:
        return None if self.received is None else self.time

    @property
    def hash(self) -> str:
        """Of all that a retry must agree in, but for the time."""
        content = json.dumps([self.key, self.user, self.item, self.type, self.value and float(self.value), self.actor])
        return hashlib.sha256(content.encode()).hexdigest()[:32]


def with_same_time(database: Database, rows: Sequence[EventRow]) -> list[Values]:
    """The stored events that share a user, an item and a time with one of the rows."""
    return database.matching(EVENTS, ('"user"', "item", "time"), list({row[:3] for row in rows}))


def are_new(database: Database, batches: Sequence[Sequence[EventRow]]) -> list[bool]:
    """For each row, whether it is no copy of a stored or erased event, or of an earlier row. A batch is a source."""
    rows = [row for batch in batches for row in batch]
    keyed = [row for row in rows if row.key is not None]
    stated = [row for row in rows if row.received is not None]
    if not keyed and not stated:
        return [True] * len(rows)
    stored = with_same_time(database, stated)
    stored += database.matching(EVENTS, ("key", '"user"', "item"), list({(row.key, *row[:2]) for row in keyed}))
    together = [*set(stored), *((0, *row) for row in rows)]
    starts = list(accumulate([0, len(together) - len(rows), *map(len, batches[:-1])]))
    is_copy = copies(log_of_every_type(together), starts)[starts[1] :]
    erased: dict[str, int | None] = dict(database.matching(ERASED_EVENTS, ("hash",), [(row.hash,) for row in keyed]))
    return [not copy and not _was_erased(row, erased) for row, copy in zip(rows, is_copy, strict=True)]


def _was_erased(row: EventRow, erased: dict[str, int | None]) -> bool:
    if not erased or row.hash not in erased:
        return False
    return row.stated_time is None or erased[row.hash] in (None, row.stated_time)
