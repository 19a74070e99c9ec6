"""Counts, trends and recency of items, as they stood at each request's cutoff.

Ages run to the latest event that the request can see, not to the request. A list asked for long after the log ends
then still reflects the log's last trends, which would otherwise all have decayed to nothing.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ensue.core.arrays import changes
from ensue.core.clock import EARLIEST
from ensue.core.events import Events
from ensue.core.task import TYPE

_FAINTEST = -70  # the log of the least weight that counts; denormal floats would slow every later operation


class Activity:
    """Every result is [requests, items]: for the given items of each request, or for all `n_items`."""

    def __init__(
        self,
        layers: Sequence[Events],
        cutoff: np.ndarray,
        n_items: int,
        items: np.ndarray | None,
        type_code: int | None = None,
    ) -> None:
        self._shape = (len(cutoff), n_items if items is None else items.shape[1])
        horizons = [(layer, layer.horizon(cutoff)) for layer in layers if len(layer)]
        now = np.full(len(cutoff), EARLIEST)
        for layer, horizon in horizons:
            now = np.maximum(now, np.where(horizon > 0, layer.time[horizon - 1], EARLIEST))
        if type_code is not None:
            typed = [_of_type(layer, type_code) for layer in layers]
            horizons = [(layer, layer.horizon(cutoff)) for layer in typed if len(layer)]
        self._layers = [
            (_WholeLayer if (horizon == len(layer)).all() else _CutLayer)(layer, horizon, now[:, None], items)
            for layer, horizon in horizons
        ]

    def count(self) -> np.ndarray:
        return self._combine(np.add, 0, [layer.count for layer in self._layers])

    def decayed(self, half_life: float) -> np.ndarray:
        """Events counted with a weight that halves for every `half_life` nanoseconds of age."""
        return self._combine(np.add, 0, [layer.decayed(-math.log(2) / half_life) for layer in self._layers])

    def since_latest(self) -> np.ndarray:
        """The age of the latest event in nanoseconds; infinite without one."""
        return self._combine(np.minimum, np.inf, [layer.ages for layer in self._layers])

    def since_first(self) -> np.ndarray:
        """The age of the first event in nanoseconds; 0 without one."""
        return self._combine(np.maximum, 0, [layer.since_first() for layer in self._layers])

    def _combine(self, operation: np.ufunc, neutral: float, parts: list[np.ndarray]) -> np.ndarray:
        total = np.full(self._shape, neutral, dtype=np.float32)
        for part in parts:
            covered = total[:, : part.shape[1]]
            operation(covered, part, out=covered, casting="unsafe")
        return total


def _of_type(events: Events, code: int) -> Events:
    return events.derived(("type", events.side, code), lambda: events.take(events.fields[TYPE] == code))


class _CutLayer:
    """One layer's share, for requests that may each see a different part of it."""

    def __init__(self, events: Events, horizon: np.ndarray, now: np.ndarray, items: np.ndarray | None) -> None:
        self.events, self.index, self.horizon, self.now, self.items = events, events.by_item, horizon, now, items

    @cached_property
    def starts(self) -> np.ndarray:
        return self.index.offsets[None, :-1] if self.items is None else self.index.offsets.take(self.items, mode="clip")

    @cached_property
    def count(self) -> np.ndarray:
        size = self.events.n_items
        if self.items is not None and size > 32 * self.items.shape[1]:
            starts, ends = self.index.rows_before(self.items.ravel(), np.repeat(self.horizon, self.items.shape[1]))
            return (ends - starts).reshape(self.items.shape)
        # Count once at the earliest horizon, then add the events between one horizon and the next.
        marks, row_of = np.unique(self.horizon, return_inverse=True)
        starts, ends = self.index.rows_before(np.arange(size), np.full(size, marks[0]))
        cells = np.repeat(np.arange(1, len(marks)) * size, np.diff(marks)) + self.events.item[marks[0] : marks[-1]]
        counts = np.bincount(cells, minlength=len(marks) * size).reshape(len(marks), size)
        counts[0] = ends - starts
        for row in range(1, len(marks)):  # much faster than cumsum along the first axis
            counts[row] += counts[row - 1]
        if self.items is None:
            return counts[row_of]
        return counts[row_of[:, None], self.items.clip(0, size - 1)] * ((self.items >= 0) & (self.items < size))

    @cached_property
    def _times(self) -> np.ndarray:
        return self.events.derived(("item times", self.events.side), lambda: self.events.time[self.index.positions])

    @cached_property
    def _latest(self) -> np.ndarray:
        return self.starts + self.count - 1

    @cached_property
    def ages(self) -> np.ndarray:
        ages = (self.now - self._times.take(self._latest, mode="clip")).astype(np.float32)
        np.copyto(ages, np.inf, where=self.count == 0)
        return ages

    def since_first(self) -> np.ndarray:
        return (self.now - self._times.take(self.starts, mode="clip")) * (self.count > 0)

    def decayed(self, rate: float) -> np.ndarray:
        running = self.events.derived(("running", self.events.side, rate), lambda: self._running_counts(rate))
        return _weights(self.ages * np.float32(rate)) * running.take(self._latest, mode="clip")

    def _running_counts(self, rate: float) -> np.ndarray:
        """Each item's decayed count just after each of its events, by a doubling scan."""
        carry = _weights((np.diff(self._times, prepend=0).clip(min=0) * rate).astype(np.float32))
        carry[changes(self.events.item[self.index.positions])] = 0
        total, step = np.ones(len(carry), dtype=np.float32), 1
        while carry.any():
            carry[carry < 1e-12] = 0
            total[step:] += carry[step:] * total[:-step]
            carry[step:] *= carry[:-step].copy()
            step *= 2
        return total


class _WholeLayer(_CutLayer):
    """A layer that every request sees in full, as live ones do: one value for each item stands for all of them."""

    def _of_items(self, values: np.ndarray) -> np.ndarray:
        if self.items is None:
            return values[None]
        return values.take(self.items, mode="clip") * ((self.items >= 0) & (self.items < len(values)))

    @cached_property
    def count(self) -> np.ndarray:
        return self._of_items(self.index.degrees)

    def decayed(self, rate: float) -> np.ndarray:
        events, end = self.events, self.events.time[-1]

        def final() -> np.ndarray:
            return np.bincount(events.item, _weights((end - events.time) * rate), events.n_items).astype(np.float32)

        since = _weights(((self.now - end) * rate).astype(np.float32))
        return self._of_items(events.derived(("final", events.side, rate), final)) * since


def _weights(exponents: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(exponents, _FAINTEST)) * (exponents > _FAINTEST)
