"""Counts, trends and recency of items, as they stood at each request's cutoff."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ensue.data.arrays import changes
from ensue.data.events import Events


class Activity:
    """Every result is [requests, items]: for the given items of each request, or for all `n_items`."""

    def __init__(
        self, layers: Sequence[Events], cutoff: np.ndarray, time: np.ndarray, n_items: int, items: np.ndarray | None
    ) -> None:
        self._shape = (len(time), n_items if items is None else items.shape[1])
        self._layers = [_LayerActivity(layer, cutoff, time, items) for layer in layers if len(layer)]

    def count(self) -> np.ndarray:
        return self._combine(np.add, 0, [layer.count for layer in self._layers])

    def decayed(self, half_life: float) -> np.ndarray:
        """Events counted with a weight that halves every `half_life` nanoseconds before the request."""
        return self._combine(np.add, 0, [layer.decayed(half_life) for layer in self._layers])

    def since_latest(self) -> np.ndarray:
        """Nanoseconds from the latest event to the request; infinite without one."""
        return self._combine(np.minimum, np.inf, [layer.since_latest() for layer in self._layers])

    def since_first(self) -> np.ndarray:
        """Nanoseconds from the first event to the request; 0 without one."""
        return self._combine(np.maximum, 0, [layer.since_first() for layer in self._layers])

    def _combine(self, operation: np.ufunc, neutral: float, parts: list[np.ndarray]) -> np.ndarray:
        total = np.full(self._shape, neutral, dtype=np.float32)
        for part in parts:
            covered = total[:, : part.shape[1]]
            operation(covered, part, out=covered, casting="unsafe")
        return total


class _LayerActivity:
    """One layer's share. When all requests see the whole layer, one row stands for all of them."""

    def __init__(self, events: Events, cutoff: np.ndarray, time: np.ndarray, items: np.ndarray | None) -> None:
        self.events, self.index, self.time = events, events.by_item, time[:, None]
        horizon = events.horizon(cutoff)
        self.whole = items is None and bool((horizon == len(events)).all())
        if items is None:
            self.starts = self.index.offsets[None, :-1]
            self.count = self.index.degrees[None] if self.whole else self._count_all(horizon)
        else:
            starts, ends = self.index.rows_before(items.ravel(), np.repeat(horizon, items.shape[1]))
            self.starts, self.count = starts.reshape(items.shape), (ends - starts).reshape(items.shape)

    def _count_all(self, horizon: np.ndarray) -> np.ndarray:
        """Count once at the earliest horizon, then add the events between one horizon and the next."""
        marks, row_of = np.unique(horizon, return_inverse=True)
        size = self.events.n_items
        starts, ends = self.index.rows_before(np.arange(size), np.full(size, marks[0]))
        cells = np.repeat(np.arange(1, len(marks)) * size, np.diff(marks)) + self.events.item[marks[0] : marks[-1]]
        counts = np.bincount(cells, minlength=len(marks) * size).reshape(len(marks), size)
        counts[0] = ends - starts
        for row in range(1, len(marks)):  # much faster than cumsum along the first axis
            counts[row] += counts[row - 1]
        return counts[row_of]

    @cached_property
    def _times(self) -> np.ndarray:
        return self.events.derived(("item times", self.events.side), lambda: self.events.time[self.index.positions])

    @cached_property
    def _latest(self) -> np.ndarray:
        return self.starts + self.count - 1

    def _age(self, now: np.ndarray) -> np.ndarray:
        age = (now - self._times.take(self._latest, mode="clip")).astype(np.float32)
        np.copyto(age, np.inf, where=self.count == 0)
        return age

    @cached_property
    def _ages(self) -> np.ndarray:
        return self._age(self.time)

    def since_latest(self) -> np.ndarray:
        return self._ages

    def since_first(self) -> np.ndarray:
        return (self.time - self._times.take(self.starts, mode="clip")) * (self.count > 0)

    def decayed(self, half_life: float) -> np.ndarray:
        rate, events = -math.log(2) / half_life, self.events
        running = events.derived(("running", events.side, half_life), lambda: self._running_counts(rate))

        def at(ages: np.ndarray) -> np.ndarray:
            # Weights below 1e-30 count as nothing; denormal floats would slow every later operation.
            exponent = ages * np.float32(rate)
            weight = np.exp(np.maximum(exponent, -70)) * (exponent > -70)
            return weight * running.take(self._latest, mode="clip")

        if not self.whole:
            return at(self._ages)
        final = events.derived(("final", events.side, half_life), lambda: at(self._age(events.time[-1:, None])))
        return final * np.exp(rate * (self.time - events.time[-1])).astype(np.float32)

    def _running_counts(self, rate: float) -> np.ndarray:
        """Each item's decayed count just after each of its events, by a doubling scan."""
        carry = np.exp((np.diff(self._times, prepend=0).clip(min=0) * rate).astype(np.float32))
        carry[changes(self.events.item[self.index.positions])] = 0
        total, step = np.ones(len(carry), dtype=np.float32), 1
        while carry.any():
            carry[carry < 1e-12] = 0
            total[step:] += carry[step:] * total[:-step]
            carry[step:] *= carry[:-step].copy()
            step *= 2
        return total
