"""Each item's statistics over a whole layer of events. A model file holds them, so a request only looks them up.

People count once: in a trend, a user's latest event of an item takes the place of that user's earlier ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ensue.data.arrays import changes
from ensue.data.clock import EARLIEST, LATEST
from ensue.data.events import Events, Index
from ensue.data.task import TYPE, VALUE, Feedback

GAP = "gap"  # a field: float32 nanoseconds since the same user's last event of the item; infinite for the first
FAINTEST = -80  # the log of the least weight that counts; denormal floats would slow every later operation


@dataclass(frozen=True)
class Selection:
    """The events that a statistic counts. By default all."""

    types: tuple[int, ...] = ()
    min_value: float | None = None

    def __str__(self) -> str:
        types = "+".join(map(str, self.types)) or "all"
        return types if self.min_value is None else f"{types}>={self.min_value}"

    def of(self, events: Events) -> Events:
        if not self.types and self.min_value is None:
            return events
        return events.derived(("selected", events.side, self), lambda: events.take(self._marks(events)))

    def _marks(self, events: Events) -> np.ndarray:
        marks = np.isin(events.fields[TYPE], self.types) if self.types else np.ones(len(events), dtype=bool)
        if self.min_value is not None:
            marks &= events.fields[VALUE] >= np.float32(self.min_value)
        return marks


EVERY_EVENT = Selection()


def of_type(code: int) -> Selection:
    return Selection((code,))


def of_targets(feedback: Feedback) -> Selection:
    return Selection(tuple(map(feedback.type_code, feedback.target)), feedback.min_value)


@dataclass(frozen=True)
class ItemStatistics:
    """Tables by item code. Each has one more entry, which stands for the items that the events lack."""

    events: Events
    selection: Selection = EVERY_EVENT

    def count(self) -> np.ndarray:
        if self.selection == EVERY_EVENT:
            return self.events.derived(("counts", self.events.side), lambda: np.append(self.events.by_item.degrees, 0))
        return self._table("count", self._sums)

    def people(self) -> np.ndarray:
        return self._table("people", lambda selected: self._sums(selected, np.isinf(gaps(selected))))

    def first(self) -> np.ndarray:
        return self._table("first", lambda selected: self._extreme_times(selected, np.minimum, LATEST))

    def latest(self) -> np.ndarray:
        return self._table("latest", lambda selected: self._extreme_times(selected, np.maximum, EARLIEST))

    def trend(self, rate: float) -> np.ndarray:
        """As it stands at the last of all the events. A weight falls by the factor exp(`rate`) in a nanosecond."""

        def build(selected: Events) -> np.ndarray:
            ages = self.events.time[-1] - selected.time
            return self._sums(selected, decay(ages * rate) * increments(gaps(selected), rate))

        return self._table(f"trend{rate:.9e}", build)

    def _table(self, name: str, build: Callable[[Events], np.ndarray]) -> np.ndarray:
        key = _key(f"{self.events.side}.{self.selection}.{name}")
        return self.events.derived(key, lambda: build(self.selection.of(self.events)))

    def _sums(self, selected: Events, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(selected.item, weights, self.events.n_items + 1).astype(np.float32)

    def _extreme_times(self, selected: Events, extreme: np.ufunc, blank: int) -> np.ndarray:
        times = np.full(self.events.n_items + 1, blank, dtype=np.int64)
        extreme.at(times, selected.item, selected.time)
        return times


def _key(name: str) -> tuple[str, str]:
    return "statistic", name


def known_statistics(events: Events) -> dict[str, np.ndarray]:
    """The tables that have been asked for, by name."""
    return {key[1]: table for key, table in events.derived_of_kind("statistic").items()}


def restore_statistics(events: Events, tables: dict[str, np.ndarray]) -> None:
    for name, table in tables.items():
        events.keep(_key(name), table)


def without_statistics(events: Events) -> Events:
    """The same events and indexes, with nothing else derived."""
    bare = replace(events, _derived={})
    for key, index in events.derived_of_kind("index").items():
        bare.keep(key, index)
    return bare


def gaps(events: Events) -> np.ndarray:
    """The field GAP. Events whose items have been grouped carry that of their items."""
    return events.fields[GAP] if GAP in events.fields else events.derived(GAP, lambda: pair_gaps(events))


def pair_gaps(events: Events) -> np.ndarray:
    by_user = events.by_user.positions
    by_pair = by_user[Index.of(events.item[by_user], events.n_items).positions]
    repeats = np.flatnonzero(~changes(events.item[by_pair], events.user[by_pair]))
    found = np.full(len(events), np.inf, dtype=np.float32)
    found[by_pair[repeats]] = events.time[by_pair[repeats]] - events.time[by_pair[repeats - 1]]
    return found


def increments(gap: np.ndarray, rate: float) -> np.ndarray:
    """What an event adds to a trend: 1, less what is left of the event whose place it takes."""
    return -np.expm1(gap * np.float32(rate))


def decay(exponents: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(exponents, FAINTEST)) * (exponents > FAINTEST)
