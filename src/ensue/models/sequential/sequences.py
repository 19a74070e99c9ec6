"""Histories as sequences of steps, and windows of them as packed tokens.

A step is one event, or a whole basket when ties go together. Token k of a history reads step k - 1 and predicts step
k; token 0 reads nothing, which is how an empty history gets an answer.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensue.core.arrays import changes, offsets_of, spans
from ensue.core.events import Events
from ensue.core.past import Past


@dataclass(frozen=True)
class Sequences:
    items: np.ndarray  # [events], history by history
    step_starts: np.ndarray  # [steps + 1] into items
    step_times: np.ndarray  # [steps]
    offsets: np.ndarray  # [histories + 1] into steps
    unread: np.ndarray  # [histories] older events that are not here

    @classmethod
    def of(
        cls, lengths: np.ndarray, items: np.ndarray, times: np.ndarray, baskets: bool, unread: np.ndarray
    ) -> "Sequences":
        offsets = offsets_of(lengths)
        if not baskets:
            return cls(items, np.arange(len(items) + 1, dtype=np.int32), times, offsets, unread)
        opens = np.append(changes(times), True)
        opens[offsets] = True
        starts = np.flatnonzero(opens)
        return cls(items, starts, times[starts[:-1]], np.searchsorted(starts, offsets), unread)

    @classmethod
    def of_events(cls, events: Events, baskets: bool) -> "Sequences":
        def build() -> "Sequences":
            index = events.by_user
            items, times = events.item[index.positions], events.time[index.positions]
            return cls.of(index.degrees, items, times, baskets, np.zeros_like(index.degrees))

        return events.derived(("sequences", events.side, baskets), build)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Steps in each history."""
        return np.diff(self.offsets)

    @cached_property
    def repeated(self) -> np.ndarray:
        """Whether each event's item came earlier in its history."""
        owners = np.repeat(np.arange(len(self.lengths), dtype=np.int64), np.diff(self.step_starts[self.offsets]))
        keys = (owners << 32) | self.items
        order = np.argsort(keys, kind="stable")
        repeated = np.empty(len(keys), dtype=bool)
        repeated[order] = ~changes(keys[order])
        return repeated

    def windows(self, max_length: int, rng: np.random.Generator) -> np.ndarray:
        """[windows, (history, first token, tokens)], shuffled. Each step is a target once; cuts fall anew each time."""
        lengths = self.lengths
        early = np.where(lengths > max_length, rng.integers(max_length, size=len(lengths)), 0)
        counts = -(-(lengths + early) // max_length)
        history = np.repeat(np.arange(len(lengths)), counts)
        first = spans(np.zeros_like(counts), counts) * max_length - early[history]
        first, end = np.maximum(first, 0), np.minimum(first + max_length, lengths[history])
        return np.stack([history, first, end - first], axis=1)[rng.permutation(len(history))]


@dataclass(frozen=True)
class Tokens:
    """Windows end to end. All but `offsets` and `items` have one entry for each token."""

    offsets: np.ndarray  # [windows + 1]
    items: np.ndarray  # what the tokens read, `sizes` each
    sizes: np.ndarray
    step: np.ndarray  # the step that the token predicts
    earlier: np.ndarray  # events of its history before that step
    time: np.ndarray  # of the step that it reads; for token 0, of the one that it predicts
    gap: np.ndarray  # from the step before that one; -1 without one
    request_time: np.ndarray  # of the step that it predicts

    @classmethod
    def of(cls, sequences: Sequences, windows: np.ndarray, request_time: np.ndarray | None = None) -> "Tokens":
        """With `request_time`, each window's last token predicts a step that has not happened, at that time."""
        history, first, counts = windows.T
        offsets, number = offsets_of(counts), spans(first, counts)
        base = np.repeat(sequences.offsets[history], counts)
        step, starts = base + number, sequences.step_starts
        read = step - (number > 0)
        times = sequences.step_times if len(sequences.step_times) else np.zeros(1, dtype=np.int64)
        asked = times.take(step, mode="clip")
        if request_time is not None:
            asked[offsets[1:] - 1] = request_time
        time = np.where(number > 0, times.take(read, mode="clip"), asked)
        gap = np.where(number > 1, time - times.take(read - 1, mode="clip"), -1)
        sizes = (starts[step] - starts[read]).astype(np.int64)
        earlier = starts[step] - starts[base] + np.repeat(sequences.unread[history], counts)
        return cls(offsets, sequences.items[spans(starts[read], sizes)], sizes, step, earlier, time, gap, asked)

    @classmethod
    def of_requests(cls, past: Past, max_length: int, baskets: bool) -> "Tokens":
        """One window for each request, ending in the token that answers it."""
        history = past.history(None if baskets else max_length + 1)
        sequences = Sequences.of(history.lengths, history.items, history.times, baskets, past.lengths - history.lengths)
        counts = np.minimum(sequences.lengths + 1, max_length)
        windows = np.stack([np.arange(len(past)), sequences.lengths + 1 - counts, counts], axis=1)
        return cls.of(sequences, windows, past.time)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def window(self) -> np.ndarray:
        """The window of each token."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
