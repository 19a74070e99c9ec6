"""Counts, trends and recency of items, as they stood at each request's cutoff.

Ages run to the latest event that the request can see, not to the request. A list asked for long after the log ends
then still reflects the log's last trends, which would otherwise all have decayed to nothing.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from ensue.data.arrays import changes
from ensue.data.clock import EARLIEST
from ensue.data.events import Events
from ensue.data.task import TYPE

View = Callable[[Events], Events]  # some of a layer's events, or the same events with items grouped
_FAINTEST = -80  # the log of the least weight that counts; denormal floats would slow every later operation
_FADED = -5  # the log of the decay after which a running row is cleared of faint weights
_ZERO_BELOW = math.exp(-70)  # in whole rows, so that how a row was reached does not decide its order


def of_type(code: int) -> View:
    """The view that holds the events of one type."""
    return lambda events: events.derived(("type", events.side, code), lambda: events.take(events.fields[TYPE] == code))


class Activity:
    """Every result is [requests, items]: for the given items of each request, or for all `n_items`."""

    def __init__(
        self,
        layers: Sequence[Events],
        cutoff: np.ndarray,
        n_items: int,
        items: np.ndarray | None,
        view: View | None = None,
    ) -> None:
        self._shape = (len(cutoff), n_items if items is None else items.shape[1])
        horizons = [(layer, layer.horizon(cutoff)) for layer in layers if len(layer)]
        now = np.full(len(cutoff), EARLIEST)
        for layer, horizon in horizons:
            now = np.maximum(now, np.where(horizon > 0, layer.time[horizon - 1], EARLIEST))
        self._whole_rows = items is None
        self._span = int(now.max(initial=EARLIEST)) - min((int(layer.time[0]) for layer, _ in horizons), default=0)
        if view is not None:
            horizons = [(layer, layer.horizon(cutoff)) for layer in map(view, layers) if len(layer)]
        self._layers = [
            (_WholeLayer if (horizon == len(layer)).all() else _CutLayer)(layer, horizon, now[:, None], items)
            for layer, horizon in horizons
        ]

    def count(self) -> np.ndarray:
        return self._combine(np.add, 0, [layer.count.astype(np.float32) for layer in self._layers])

    def decayed(self, half_life: float) -> np.ndarray:
        """Events counted with a weight that halves for every `half_life` nanoseconds of age."""
        rate = -math.log(2) / half_life
        counts = self._combine(np.add, 0, [layer.decayed(rate, self._shape[1]) for layer in self._layers])
        if self._whole_rows and self._span * rate < math.log(_ZERO_BELOW):
            counts *= counts > _ZERO_BELOW
        return counts

    def since_latest(self) -> np.ndarray:
        """The age of the latest event in nanoseconds; infinite without one."""
        return self._combine(np.minimum, np.inf, [layer.ages.copy() for layer in self._layers])

    def since_first(self) -> np.ndarray:
        """The age of the first event in nanoseconds; 0 without one."""
        return self._combine(np.maximum, 0, [layer.since_first() for layer in self._layers])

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

    def __init__(self, events: Events, horizon: np.ndarray, now: np.ndarray, items: np.ndarray | None) -> None:
        self.events, self.horizon, self.now, self.items = events, horizon, now, items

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
        return _weights(self.ages * np.float32(rate)) * running.take(self._latest, mode="clip")

    def _decayed_in_turn(self, rate: float, width: int) -> np.ndarray:
        """Whole rows, each from the one before it in time: decay that, and add the events in between."""
        events, order = self.events, np.argsort(self.now[:, 0], kind="stable")
        horizon, now = self.horizon[order], self.now[order, 0]
        rows = np.empty((len(order), width), dtype=np.float32)
        rows[order[0]] = 0
        earliest = _CutLayer(events, horizon[:1], now[:1, None], None)
        rows[order[0], : events.n_items] = earliest.decayed(rate, width)[0]

        between = slice(horizon[0], horizon[-1])
        weights = _weights((np.repeat(now[1:], np.diff(horizon)) - events.time[between]) * rate).astype(np.float32)
        items, ends, faded = events.item[between], (horizon - horizon[0]).tolist(), 0.0
        for turn, decay in enumerate((np.diff(now) * rate).tolist(), start=1):
            row, before = rows[order[turn]], rows[order[turn - 1]]
            faded += decay
            if faded < _FADED:
                before = before * (before > math.exp(min(_FAINTEST - decay, 80)))
                faded = 0.0
            np.multiply(before, math.exp(max(decay, _FAINTEST)), out=row)
            np.add.at(row, items[ends[turn - 1] : ends[turn]], weights[ends[turn - 1] : ends[turn]])
        return rows

    def _running_counts(self, rate: float) -> np.ndarray:
        """Each item's decayed count just after each of its events, by a doubling scan."""
        positions = self.events.by_item.positions
        carry = _weights((np.diff(self.events.time[positions], prepend=0).clip(min=0) * rate).astype(np.float32))
        carry[changes(self.events.item[positions])] = 0
        total, step = np.ones(len(carry), dtype=np.float32), 1
        while carry.any():
            carry[carry < 1e-12] = 0
            total[step:] += carry[step:] * total[:-step]
            carry[step:] *= carry[:-step].copy()
            step *= 2
        return total


class _WholeLayer(_CutLayer):
    """A layer that every request sees in full, as live ones do: one value for each item stands for all of them."""

    @cached_property
    def _places(self) -> np.ndarray:
        """Where each item stands in a table by code, which has one more entry for those that this layer lacks."""
        assert self.items is not None
        return np.where((self.items >= 0) & (self.items < self.events.n_items), self.items, -1)

    def _of_items(self, table: np.ndarray) -> np.ndarray:
        return table[None, :-1] if self.items is None else table[self._places]

    @cached_property
    def count(self) -> np.ndarray:
        events = self.events
        return self._of_items(events.derived(("counts", events.side), lambda: np.append(events.by_item.degrees, 0)))

    def decayed(self, rate: float, width: int) -> np.ndarray:
        events, end = self.events, self.events.time[-1]

        def final() -> np.ndarray:
            weights = _weights((end - events.time) * rate)
            return np.bincount(events.item, weights, events.n_items + 1).astype(np.float32)

        values = self._of_items(events.derived(("final", events.side, rate), final))
        if self.items is not None and (self.now == end).all():
            return values
        return values * _weights(((self.now - end) * rate).astype(np.float32))


def _weights(exponents: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(exponents, _FAINTEST)) * (exponents > _FAINTEST)
