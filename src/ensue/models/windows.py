"""The log sorted by user, as models read it: where each history ends, its gaps, and windows of it to train on."""

import math
from dataclasses import dataclass

import numpy as np

from ensue.data.arrays import changes, offsets_of, spans
from ensue.data.events import Events
from ensue.data.histories import Histories


def history_ends(events: Events, ties_together: bool) -> np.ndarray:
    """For each index into `events.by_user.positions`, the index before which that event's history stops.

    That is the event's own index, or the first of its basket when ties go together.
    """
    indices = np.arange(len(events))
    if not ties_together:
        return indices
    positions = events.by_user.positions
    opens_basket = changes(events.user[positions], events.time[positions])
    return np.maximum.accumulate(np.where(opens_basket, indices, 0))


def history_gaps(events: Events) -> np.ndarray:
    """The nanoseconds between each two consecutive events of one user."""
    positions = events.by_user.positions
    is_same_user = np.diff(events.user[positions]) == 0
    return np.diff(events.time[positions])[is_same_user]


@dataclass(frozen=True)
class Prefixes:
    """Runs of events inside histories that are stored end to end."""

    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def whole(cls, histories: Histories) -> "Prefixes":
        return cls(histories.offsets[:-1], histories.lengths)


@dataclass(frozen=True)
class Examples:
    """The windows of one step, their prefixes, and the events that follow those."""

    histories: Histories
    prefixes: Prefixes
    targets: np.ndarray  # positions in the log
    prefix_of_target: np.ndarray
    window_of_target: np.ndarray
    first_targets: np.ndarray  # [windows] positions in the log


class Windows:
    """Every event that has a history, once, in runs of up to `stride` consecutive prefixes.

    A run reads the `max_length` events before its last target. The cuts between runs move with `rng`, so that an event
    is predicted from a long prefix in one epoch and from a short one in another. A "place" is an index into the log
    sorted by user.
    """

    def __init__(
        self, events: Events, max_length: int, stride: int, ties_together: bool, rng: np.random.Generator
    ) -> None:
        self.events = events
        stride = min(stride, max_length)
        index = events.by_user
        users = events.user[index.positions]
        ends = history_ends(events, ties_together)
        self.places = np.flatnonzero(ends > index.offsets[users])  # of the targets
        self.ends = ends[self.places]  # where each target's prefix stops
        users = users[self.places]
        shifts = np.where(index.degrees > stride + 1, rng.integers(stride, size=events.n_users), 0)
        runs = (self.ends - index.offsets[users] - 1 + shifts[users]) // stride
        self.firsts = np.flatnonzero(changes(users, runs))
        self.counts = np.diff(self.firsts, append=len(self.places))
        self.stops = self.ends[self.firsts + self.counts - 1]
        self.starts = np.maximum(index.offsets[users[self.firsts]], self.stops - max_length)

    def groups(self, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
        """The windows in random order, in groups of about `batch_size` targets."""
        order = rng.permutation(len(self.counts))
        total = max(1, len(self.places))
        targets_before = offsets_of(self.counts[order])[:-1]
        steps = targets_before * math.ceil(total / batch_size) // total
        return np.split(order, np.flatnonzero(changes(steps)))[1:]

    def examples(self, windows: np.ndarray) -> Examples:
        events, positions = self.events, self.events.by_user.positions
        starts, counts = self.starts[windows], self.counts[windows]
        lengths = self.stops[windows] - starts
        read = positions[spans(starts, lengths)]
        histories = Histories(lengths, events.item[read].astype(np.int64), events.time[read])
        targets = spans(self.firsts[windows], counts)
        rows = np.repeat(np.arange(len(windows)), counts)
        new = changes(rows, self.ends[targets])  # the targets of one basket share a prefix
        prefixes = Prefixes(histories.offsets[rows[new]], (self.ends[targets] - starts[rows])[new])
        first_targets = positions[self.places[self.firsts[windows]]]
        return Examples(histories, prefixes, positions[self.places[targets]], np.cumsum(new) - 1, rows, first_targets)
