"""Histories as sequences of steps, and windows of them as packed tokens.

A step is one event, or a whole basket when ties go together. Token k of a history reads step k - 1 and predicts step
k; token 0 reads nothing, which is how an empty history gets an answer.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ensue.data.arrays import changes, offsets_of, pack, spans
from ensue.data.context import PREFIX
from ensue.data.events import Events, Fields, take_fields
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.task import Feedback


@dataclass(frozen=True)
class Sequences:
    items: np.ndarray  # [events], history by history
    step_starts: np.ndarray  # [steps + 1] into items
    step_times: np.ndarray  # [steps]
    offsets: np.ndarray  # [histories + 1] into steps
    unread: np.ndarray  # [histories] older events that are not here
    fields: Fields  # [events] each
    _repeated: dict[Feedback, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, histories: Histories, baskets: bool, unread: np.ndarray) -> "Sequences":
        items, times, offsets = histories.items, histories.times, histories.offsets
        if not baskets:
            return cls(items, np.arange(len(items) + 1, dtype=np.int32), times, offsets, unread, histories.fields)
        opens = np.append(changes(times), True)
        opens[offsets] = True
        starts = np.flatnonzero(opens)
        return cls(items, starts, times[starts[:-1]], np.searchsorted(starts, offsets), unread, histories.fields)

    @classmethod
    def of_events(cls, events: Events, baskets: bool) -> "Sequences":
        def build() -> "Sequences":
            positions, lengths = events.by_user.positions, events.by_user.degrees
            columns = events.item[positions], events.time[positions], take_fields(events.fields, positions)
            return cls.of(Histories(lengths, *columns), baskets, np.zeros_like(lengths))

        return events.derived(("sequences", events.side, baskets), build)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Steps in each history."""
        return np.diff(self.offsets)

    def context_of(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """That of each step's first event."""
        names = [name for name in self.fields if name.startswith(PREFIX) and len(self.items)]
        return {name: self.fields[name].take(self.step_starts[steps], mode="clip") for name in names}

    def repeated(self, feedback: Feedback) -> np.ndarray:
        """Whether the user already had each event's item."""
        if feedback not in self._repeated:
            owners = np.repeat(np.arange(len(self.lengths), dtype=np.int64), np.diff(self.step_starts[self.offsets]))
            keys = pack(owners, self.items)
            order = np.argsort(keys, kind="stable")
            owns = feedback.owns(self.fields, len(keys))[order]
            earlier = np.cumsum(owns, dtype=np.int32) - owns  # events of any pair after which a user has the item
            at_first_of_pair = np.maximum.accumulate(earlier * changes(keys[order]))
            self._repeated[feedback] = np.empty(len(keys), dtype=bool)
            self._repeated[feedback][order] = earlier > at_first_of_pair
        return self._repeated[feedback]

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
    """Windows end to end. All but `offsets`, `items` and `fields` have one entry for each token."""

    offsets: np.ndarray  # [windows + 1]
    items: np.ndarray  # what the tokens read, `sizes` each
    fields: Fields  # of those events
    sizes: np.ndarray
    step: np.ndarray  # the step that the token predicts
    earlier: np.ndarray  # events of its history before that step
    time: np.ndarray  # of the step that it reads; for token 0, of the one that it predicts
    gap: np.ndarray  # from the step before that one; -1 without one
    request_time: np.ndarray  # of the step that it predicts
    context: dict[str, np.ndarray]  # of that step too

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
        events = spans(starts[read], sizes)
        items, fields = sequences.items[events], take_fields(sequences.fields, events)
        return cls(offsets, items, fields, sizes, step, earlier, time, gap, asked, sequences.context_of(step))

    @classmethod
    def of_requests(cls, past: Past, max_length: int, baskets: bool) -> "Tokens":
        """One window for each request, ending in the token that answers it."""
        history = past.history(None if baskets else max_length + 1)
        sequences = Sequences.of(history, baskets, past.lengths - history.lengths)
        counts = np.minimum(sequences.lengths + 1, max_length)
        windows = np.stack([np.arange(len(past)), sequences.lengths + 1 - counts, counts], axis=1)
        tokens = cls.of(sequences, windows, past.time)
        for name in tokens.context.keys() | past.context.keys():
            codes = tokens.context.setdefault(name, np.zeros(len(tokens), dtype=np.uint8))
            codes[tokens.offsets[1:] - 1] = past.context.get(name, 0)
        return tokens

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def window(self) -> np.ndarray:
        """The window of each token."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
