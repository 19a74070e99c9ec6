"""Counts, trends and recency of items, as they stood at each request's cutoff.

Ages run to the latest event that the request can see, not to the request. A list asked for long after the log ends
then still reflects the log's last trends, which would otherwise all have decayed to nothing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ensue.data.arrays import changes
from ensue.data.attributes import Attributes, rows_of
from ensue.data.clock import EARLIEST, LATEST
from ensue.data.events import Events
from ensue.data.layers import overlap, with_overlap
from ensue.data.statistics import FAINTEST, GAP, ItemStatistics, Selection, decay, gaps, increments

_FADED = -5  # the log of the decay after which a running row is cleared of faint weights
ZERO_BELOW = math.exp(-70)  # in whole rows, so that how a row was reached does not decide its order


class Activity:
    """Every result is float32 [requests, items]: for the given items of each request, or for all `n_items`.

    All but `count` stop at `trend_cutoff`, which leaves out stray events after a long pause.
    """

    def __init__(
        self,
        layers: Sequence[Events],
        cutoff: np.ndarray,
        trend_cutoff: np.ndarray,
        n_items: int,
        items: np.ndarray | None,
        selection: Selection,
    ) -> None:
        self._layers = [layer for layer in layers if len(layer)]
        self._cutoff = cutoff
        self._trend_cutoff = trend_cutoff
        self._items = items
        self._selection = selection
        self._shape = (len(cutoff), n_items if items is None else items.shape[1])

    def count(self) -> np.ndarray:
        """Every event counts."""
        parts = self._parts if self._cutoff is self._trend_cutoff else self._seen(self._layers, self._cutoff)
        return self._combine(np.add, 0, [part.count.astype(np.float32) for part in parts])

    def people(self) -> np.ndarray:
        """Every user counts once."""
        return self._once_each(lambda part: part.people().astype(np.float32))

    def decayed(self, half_life: float) -> np.ndarray:
        """Every user counts once, with a weight that halves for every `half_life` nanoseconds of age."""
        rate = -math.log(2) / half_life
        counts = self._once_each(lambda part: part.decayed(rate, self._shape[1]))
        if self._items is None and self._span * rate < math.log(ZERO_BELOW):
            counts *= counts > ZERO_BELOW
        return counts

    def decayed_by_group(self, attributes: Attributes, column: int, half_life: float) -> np.ndarray:
        """Here the items stand for groups of a category column. Each has the sum of its members' `decayed`."""
        return self._once_each(lambda part: part.decayed_by_group(attributes, column, -math.log(2) / half_life))

    def recent(self, window: int) -> np.ndarray:
        """For every item, the users who chose it in the `window` nanoseconds before each cutoff."""
        counts = np.zeros(self._shape, dtype=np.float32)
        for row, cutoff in enumerate(self._cutoff):
            bounds = [layer.time.searchsorted([cutoff - 1 - window, cutoff]).tolist() for layer in self._layers]
            key = "recent", self._layers[-1].side, self._selection
            people = self._layers[-1].derived(key, partial(self._people_within, bounds), bounds)
            counts[row, : len(people)] = people
        return counts

    def _people_within(self, bounds: list[list[int]]) -> np.ndarray:
        parts = [layer.take(slice(*own)) for layer, own in zip(self._layers, bounds, strict=True)]
        events = Events.join([replace(part, negatives=None) for part in parts])
        return ItemStatistics(events, self._selection).people()[:-1]

    def since_latest(self) -> np.ndarray:
        """The age of the latest event in nanoseconds; infinite without one."""
        return self._combine(np.minimum, np.inf, [part.ages.copy() for part in self._parts])

    def since_first(self) -> np.ndarray:
        """The age of the first event in nanoseconds; 0 without one."""
        return self._combine(np.maximum, 0, [part.since_first() for part in self._parts])

    @cached_property
    def _now(self) -> np.ndarray:
        now = np.full(len(self._cutoff), EARLIEST)
        for layer in self._layers:
            horizon = layer.horizon(self._trend_cutoff)
            now = np.maximum(now, np.where(horizon > 0, layer.time[horizon - 1], EARLIEST))
        return now

    @cached_property
    def _parts(self) -> list["_Part"]:
        return self._seen(self._layers, self._trend_cutoff)

    @property
    def _span(self) -> int:
        return int(self._now.max(initial=EARLIEST)) - min((int(layer.time[0]) for layer in self._layers), default=0)

    def _seen(self, layers: Sequence[Events], cutoff: np.ndarray) -> list["_Part"]:
        parts: list[_Part] = []
        earliest = cutoff.min(initial=LATEST)
        for layer in layers:
            if earliest > layer.time[-1]:
                parts.append(_WholeLayer(ItemStatistics(layer, self._selection), self._now[:, None], self._items))
            elif (cutoff > layer.time[0]).any() and len(selected := self._selection.of(layer)):
                parts.append(_CutLayer(selected, cutoff, self._now[:, None], self._items))
        return parts

    @cached_property
    def _added_and_removed(self) -> tuple[list["_Part"], list["_Part"]]:
        """A later layer adds what it and the earlier events of its pairs come to, less what those did without it."""
        added = self._seen(self._layers[:1], self._trend_cutoff)
        removed: list[_Part] = []
        for number, layer in enumerate(self._layers[1:], start=1):
            shared = overlap(layer, self._layers[:number])
            whole = with_overlap(layer, self._layers[:number]) if len(shared) else layer
            if len(shared) and self._trend_cutoff.min(initial=LATEST) > whole.time[-1]:
                added.append(
                    _WholeLayer(ItemStatistics(whole, self._selection, shared), self._now[:, None], self._items)
                )
                continue
            added += self._seen([whole], self._trend_cutoff)
            removed += self._seen([shared], self._trend_cutoff) if len(shared) else []
        return added, removed

    def _once_each(self, measure: Callable[["_Part"], np.ndarray]) -> np.ndarray:
        added, removed = self._added_and_removed
        total = self._combine(np.add, 0, [*map(measure, added), *(-measure(part) for part in removed)])
        return np.maximum(total, 0, out=total) if len(self._layers) > 1 else total

    def _combine(self, operation: np.ufunc, neutral: float, parts: list[np.ndarray]) -> np.ndarray:
        """The parts are float32, and may be overwritten."""
        if parts and parts[0].shape == self._shape:
            total, *parts = parts
        else:
            total = np.full(self._shape, neutral, dtype=np.float32)
        for part in parts:
            covered = total[:, : part.shape[1]]
            operation(covered, part, out=covered)
        return total


class _CutLayer:
    """One layer's share, for requests that may each see a different part of it."""

    def __init__(self, events: Events, cutoff: np.ndarray, now: np.ndarray, items: np.ndarray | None) -> None:
        self.events = events
        self.cutoff = cutoff
        self.horizon = events.horizon(cutoff)
        self.now = now
        self.items = items

    @cached_property
    def starts(self) -> np.ndarray:
        offsets = self.events.by_item.offsets
        return offsets[None, :-1] if self.items is None else offsets.take(self.items, mode="clip")

    @cached_property
    def count(self) -> np.ndarray:
        index, size = self.events.by_item, self.events.n_items
        if self.items is not None and size > 8 * self.items.shape[1]:
            starts, ends = index.rows_before(self.items.ravel(), np.repeat(self.horizon, self.items.shape[1]))
            return (ends - starts).reshape(self.items.shape)
        # Count once at the earliest horizon, then add the events between one horizon and the next.
        counts = np.empty((len(self.horizon), size), dtype=np.int32)
        reached = int(self.horizon.min())
        starts, ends = index.rows_before(np.arange(size), np.full(size, reached))
        running = (ends - starts).astype(np.int32)
        for row in np.argsort(self.horizon):
            np.add.at(running, self.events.item[reached : self.horizon[row]], np.int32(1))
            counts[row], reached = running, self.horizon[row]
        if self.items is None:
            return counts
        return np.take_along_axis(counts, self.items.clip(0, size - 1), 1) * ((self.items >= 0) & (self.items < size))

    def people(self) -> np.ndarray:
        def first_events() -> Events | None:
            is_first = np.isinf(gaps(self.events))
            return None if is_first.all() else self.events.take(is_first)

        firsts = self.events.derived(("first of pair", self.events.side), first_events)
        return self.count if firsts is None else _CutLayer(firsts, self.cutoff, self.now, self.items).count

    def _times_at(self, places: np.ndarray) -> np.ndarray:
        return self.events.time[self.events.by_item.positions.take(places, mode="clip")]

    @cached_property
    def _latest(self) -> np.ndarray:
        return self.starts + self.count - 1

    @cached_property
    def ages(self) -> np.ndarray:
        ages = (self.now - self._times_at(self._latest)).astype(np.float32)
        np.copyto(ages, np.inf, where=self.count == 0)
        return ages

    def since_first(self) -> np.ndarray:
        return (self.now - self._times_at(self.starts)).astype(np.float32) * (self.count > 0)

    def decayed(self, rate: float, width: int) -> np.ndarray:
        if self.items is None and len(self.horizon) > 1:
            return self._decayed_in_turn(rate, width)
        running = self.events.derived(("running", self.events.side, rate), lambda: self._running_counts(rate))
        return decay(self.ages * np.float32(rate)) * running.take(self._latest, mode="clip")

    def decayed_by_group(self, attributes: Attributes, column: int, rate: float) -> np.ndarray:
        def by_group() -> Events:
            groups = _groups(attributes, column, self.events.item)
            return replace(self.events, item=groups, fields={GAP: gaps(self.events)}).take(groups >= 0)

        grouped = self.events.derived(("by group", self.events.side, column), by_group, attributes)
        if not len(grouped):
            return np.zeros((len(self.now), 0), dtype=np.float32)
        return _CutLayer(grouped, self.cutoff, self.now, self.items).decayed(rate, grouped.n_items)

    def _decayed_in_turn(self, rate: float, width: int) -> np.ndarray:
        """Whole rows, each from the one before it in time: decay that, and add the events in between."""
        events, order = self.events, np.argsort(self.now[:, 0], kind="stable")
        horizon, now = self.horizon[order], self.now[order, 0]
        rows = np.empty((len(order), width), dtype=np.float32)
        rows[order[0]] = 0
        earliest = _CutLayer(events, self.cutoff[order[:1]], now[:1, None], None)
        rows[order[0], : events.n_items] = earliest.decayed(rate, width)[0]

        between = slice(horizon[0], horizon[-1])
        weights = decay((np.repeat(now[1:], np.diff(horizon)) - events.time[between]) * rate).astype(np.float32)
        weights *= increments(gaps(events)[between], rate)
        items, ends, faded = events.item[between], (horizon - horizon[0]).tolist(), 0.0
        for turn, fading in enumerate((np.diff(now) * rate).tolist(), start=1):
            row, before = rows[order[turn]], rows[order[turn - 1]]
            faded += fading
            if faded < _FADED:
                before = before * (before > math.exp(min(FAINTEST - fading, 80)))
                faded = 0.0
            np.multiply(before, math.exp(max(fading, FAINTEST)), out=row)
            np.add.at(row, items[ends[turn - 1] : ends[turn]], weights[ends[turn - 1] : ends[turn]])
        return rows

    def _running_counts(self, rate: float) -> np.ndarray:
        """Each item's decayed count just after each of its events, by a doubling scan."""
        positions = self.events.by_item.positions
        carry = decay((np.diff(self.events.time[positions], prepend=0).clip(min=0) * rate).astype(np.float32))
        carry[changes(self.events.item[positions])] = 0
        total = increments(gaps(self.events)[positions], rate)
        step = 1
        while carry.any():
            carry[carry < 1e-12] = 0
            total[step:] += carry[step:] * total[:-step]
            carry[step:] *= carry[:-step].copy()
            step *= 2
        return total


class _WholeLayer:
    """A layer that every request sees in full. Its values are looked up by item."""

    def __init__(self, statistics: ItemStatistics, now: np.ndarray, items: np.ndarray | None) -> None:
        self.statistics = statistics
        self.now = now
        self.items = items

    @cached_property
    def _places(self) -> np.ndarray:
        assert self.items is not None
        return _places(self.items, self.statistics.events.n_items)

    def _of_items(self, table: np.ndarray) -> np.ndarray:
        return table[None, :-1] if self.items is None else table[self._places]

    @property
    def count(self) -> np.ndarray:
        return self._of_items(self.statistics.count())

    def people(self) -> np.ndarray:
        return self._of_items(self.statistics.people())

    @property
    def ages(self) -> np.ndarray:
        latest = self._of_items(self.statistics.latest())
        return np.where(latest > EARLIEST, (self.now - latest).astype(np.float32), np.float32(np.inf))

    def since_first(self) -> np.ndarray:
        return np.maximum(self.now - self._of_items(self.statistics.first()), 0).astype(np.float32)

    def decayed(self, rate: float, width: int) -> np.ndarray:
        return self._of_items(self.statistics.trend(rate)) * self._decay_since_end(rate)

    def decayed_by_group(self, attributes: Attributes, column: int, rate: float) -> np.ndarray:
        events = self.statistics.events

        def summed() -> np.ndarray:
            groups = _groups(attributes, column, np.arange(events.n_items))
            sums = np.bincount(groups + 1, self.statistics.trend(rate)[:-1])[1:]
            return np.append(sums, 0).astype(np.float32)

        table = events.derived(
            ("group trend", events.side, self.statistics.selection, column, rate), summed, attributes
        )
        assert self.items is not None
        return table[_places(self.items, len(table) - 1)] * self._decay_since_end(rate)

    @cached_property
    def _since_end(self) -> np.ndarray:
        return self.now - self.statistics.events.time[-1]

    def _decay_since_end(self, rate: float) -> np.ndarray:
        return decay((self._since_end * rate).astype(np.float32))


_Part = _CutLayer | _WholeLayer


def _places(codes: np.ndarray, size: int) -> np.ndarray:
    """Where codes stand in a table of `size` entries and one more, which is for all other codes."""
    return np.where((codes >= 0) & (codes < size), codes, -1)


def _groups(attributes: Attributes, column: int, items: np.ndarray) -> np.ndarray:
    assert attributes.groups is not None
    return rows_of(attributes.groups[:, column], items, -1)
