"""One model file together with the live events that it does not hold."""

from dataclasses import dataclass, field, replace

import numpy as np

from ensue.core.clock import SECOND
from ensue.core.events import Side
from ensue.core.query import Query
from ensue.engine.engine import Engine, Request
from ensue.storage.live import Cursor, Store
from ensue.storage.model_file import Saved


@dataclass(frozen=True)
class Arrivals:
    """Stored events that an edition has yet to count, and the position up to which the store was read."""

    end: Cursor
    positions: list[int] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    items: list[str] = field(default_factory=list)
    times: list[int] = field(default_factory=list)


class Edition:
    """Events reach it only by way of the store, so a restart or a swap cannot change what it counts."""

    def __init__(self, saved: Saved, store: Store) -> None:
        self.engine, self.position, self.live_events = Engine(saved), store.start(), 0
        self.count(self.unseen(store))

    def unseen(self, store: Store) -> Arrivals:
        """Changes nothing, so it may run beside requests."""
        corpus, tail = self.engine.saved.corpus, store.since(self.position)
        if tail is None:
            return Arrivals(self.position)
        positions, log = tail.positions, tail.log
        if not len(log):
            return Arrivals(tail.cursor)
        rows = np.flatnonzero(corpus.is_new(replace(log, clock=corpus.clock)) & tail.is_new)
        users, items = log.users.decode(log.user[rows]), log.items.decode(log.item[rows])
        return Arrivals(tail.cursor, positions[rows].tolist(), users, items, log.time[rows].tolist())

    def count(self, arrivals: Arrivals) -> None:
        times = arrivals.times
        if not self.engine.saved.corpus.clock:
            times = (self.engine.timeline.latest + SECOND * np.arange(1, len(times) + 1)).tolist()
        if times:
            self.engine.record(arrivals.users, arrivals.items, times)
        self.position, self.live_events = arrivals.end, self.live_events + len(times)

    def warm_up(self) -> None:
        """Build what the first request would wait for. A model that cannot score fails here."""
        for side in self.engine.saved.models:
            known = next(text for text in self.engine.ids[side].texts if text)
            self.engine.answer(side, [Request(known), Request()], Query(exclude=[known]))


def erased_since(old: Saved, new: Saved) -> dict[Side, list[str]]:
    """The ids that were forgotten on the way from `old` to `new`; none if `new` is not an update of `old`."""
    erased: dict[Side, list[str]] = {"user": [], "item": []}
    for side, texts in erased.items():
        before, after = old.corpus.ids(side).texts, new.corpus.ids(side).texts
        changed = [(was, now) for was, now in zip(before, after, strict=False) if was != now]
        if len(after) < len(before) or any(now for _, now in changed):
            return {"user": [], "item": []}
        texts += [was for was, _ in changed]
    return erased
