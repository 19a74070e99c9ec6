"""When a long pause in a log has ended. Until then trends stand still, so a stray late event cannot age them away."""

from collections.abc import Sequence

import numpy as np

from ensue.data.clock import DAY
from ensue.data.events import Events

PEOPLE = 3  # so many must act after a pause to end it
_SHORTEST = DAY
_PACE_EVENTS = 16  # a pause is also longer than these many events before it took


def trend_cutoffs(layers: Sequence[Events], cutoff: np.ndarray) -> np.ndarray:
    """Each cutoff, or the time of the first event after a pause that has not ended by then."""
    layers = [layer.seen_from("user") for layer in layers if len(layer)]
    if not layers or not len(cutoff):
        return cutoff
    first, last = cutoff.min(), cutoff.max()
    if _is_busy(layers, first):
        return cutoff
    if len(layers) == 1 and first < last and first <= layers[0].time[-1]:  # as in training: find all pauses once
        pauses = layers[0].derived("pauses", lambda: _pauses(layers[0].time, layers[0].user, 0))
    else:
        seen = [layer.time.searchsorted([first, last]).tolist() for layer in layers]
        pauses = layers[-1].derived("latest pauses", lambda: _pauses(*_window(layers, first, last)), seen)
    starts, ends = pauses
    if not len(starts):
        return cutoff
    pause = ends.searchsorted(cutoff).clip(max=len(ends) - 1)
    return np.where(cutoff <= ends[pause], np.minimum(cutoff, starts[pause]), cutoff)


def _is_busy(layers: Sequence[Events], first: int) -> bool:
    """A short cut for live requests: they see everything, and enough people have acted within its last day."""
    end = max(layer.time[-1] for layer in layers)
    newest = slice(-_PACE_EVENTS, None)
    is_recent = layers[-1].time[newest] >= end - _SHORTEST
    return first > end and len(set(layers[-1].user[newest][is_recent].tolist())) >= PEOPLE


def _window(layers: Sequence[Events], first: int, last: int) -> tuple[np.ndarray, np.ndarray, int]:
    """(times, users, the number of earlier events): up to `last`, from before any pause that is open at `first`."""
    reach = 4 * _PACE_EVENTS
    while True:
        starts = [max(0, int(layer.time.searchsorted(first)) - reach) for layer in layers]
        rows = [slice(start, layer.time.searchsorted(last)) for start, layer in zip(starts, layers, strict=True)]
        time = np.concatenate([layer.time[own] for layer, own in zip(layers, rows, strict=True)])
        user = np.concatenate([layer.user[own] for layer, own in zip(layers, rows, strict=True)])
        order = np.argsort(time, kind="stable")
        skipped = max(0, int(np.count_nonzero(time < first)) - reach)  # a layer may have events between these
        time = time[order[skipped:]]
        user = user[order[skipped:]]
        earlier = sum(starts) + skipped
        if not earlier or len(np.unique(user[_PACE_EVENTS:reach])) >= PEOPLE:
            return time, user, earlier
        reach *= 4


def _pauses(time: np.ndarray, user: np.ndarray, earlier: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pause, the times of the first event after it and of the event that ends it. Both are sorted.

    In a log of very few people, a pause also ends once more events have followed it than came before.
    """
    after = np.flatnonzero(np.diff(time) > _SHORTEST) + 1
    pace = time[after - 1] - time[np.maximum(after - _PACE_EVENTS, 0)]
    after = after[time[after] - time[after - 1] > pace]
    if earlier:
        after = after[after >= _PACE_EVENTS]
    ends = np.empty(len(after), dtype=np.int64)
    for number, start in enumerate(after.tolist()):
        end = start + _until_enough_people(user[start:], most=earlier + start)
        ends[number] = time[end] if end < len(time) else np.iinfo(np.int64).max
    return time[after], np.maximum.accumulate(ends)


def _until_enough_people(users: np.ndarray, most: int) -> int:
    people = set()
    for place, user in enumerate(users[:most]):
        people.add(user)
        if len(people) >= PEOPLE:
            return place
    return most
