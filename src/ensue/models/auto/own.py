"""Signals from the asker's own history. Every signal is [requests, candidates]."""

from functools import cached_property

import numpy as np

from ensue.data.arrays import changes, offsets_of
from ensue.data.clock import DAY, SECOND
from ensue.data.events import Events
from ensue.data.histories import Histories

OWN_EVENTS = 2000  # how far back a user's repeats are counted
PAIR_SIGNALS, HABIT_SIGNALS = 5, 5
_NEVER = 1e9 * SECOND
_HABIT_HALF_LIVES = (7 * DAY, 60 * DAY)


def log_seconds(duration: np.ndarray) -> np.ndarray:
    return np.log1p(np.minimum(np.maximum(duration, 0), _NEVER, dtype=np.float32) / np.float32(SECOND))


class Matches:
    """Which events of the histories are of a candidate. Each row of `items` is sorted."""

    def __init__(self, history: Histories, items: np.ndarray, now: np.ndarray) -> None:
        self.history, self.shape, self.now = history, items.shape, now
        candidates = ((np.arange(len(items))[:, None] << 32) + items).ravel()
        keys = (history.rows << 32) + history.items
        places = np.searchsorted(candidates, keys)
        self.events = np.flatnonzero(candidates.take(places, mode="clip") == keys)
        self.places = places[self.events]

    @cached_property
    def _ages(self) -> np.ndarray:
        return self.now[self.history.rows[self.events]] - self.history.times[self.events]

    def total(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The sum of the weights of each candidate's events; by default their number."""
        return self._total(self.places, None if weights is None else weights[self.events])

    def pair_signals(self, counted: np.ndarray | None = None) -> list[np.ndarray]:
        """Whether, how often, how lately and how steadily each candidate stands among the `counted` events."""
        kept = slice(None) if counted is None else counted[self.events]
        places, back = self.places[kept], self.history.instants_back[self.events][kept]
        count = self._total(places)
        return [
            count > 0,
            np.log1p(count),
            self._latest(places, log_seconds(self._ages[kept]), np.log1p(_NEVER / SECOND)),
            self._latest(places, np.log1p(back), np.log1p(OWN_EVENTS)),
            np.log1p(self._total(places, 0.8**back)),
        ]

    def habit_signals(self, comeback_rates: np.ndarray) -> list[np.ndarray]:
        """Counts that fade with time, the share of visits with the item, and how much user and item repeat."""
        history, count = self.history, self.total()
        visits = np.bincount(history.rows, changes(history.rows, history.times), len(count))
        pairs = np.sort((history.rows << 32) + history.items + 1)
        repeats = np.bincount(pairs[~changes(pairs)] >> 32, minlength=len(count)) / (history.lengths + 5)
        faded = [self._total(self.places, 0.5 ** (self._ages / half_life)) for half_life in _HABIT_HALF_LIVES]
        return [
            *(np.log(each + 0.01) for each in faded),
            count / (visits[:, None] + 1),
            (count > 0) * repeats[:, None],
            (count > 0) * comeback_rates,
        ]

    def _total(self, places: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(places, weights, np.prod(self.shape)).astype(np.float32).reshape(self.shape)

    def _latest(self, places: np.ndarray, values: np.ndarray, fill: float) -> np.ndarray:
        latest = np.full(self.shape, fill, dtype=np.float32)
        latest.ravel()[places] = values  # of several events at one place, the last is written last
        return latest


def favourites(history: Histories, count: int) -> np.ndarray:
    """[requests, count]: the items with the highest faded counts in each history, and then -1."""
    keys, key_of_event = np.unique((history.rows << 32) + history.items + 1, return_inverse=True)
    rows, items = keys >> 32, (keys & 0xFFFFFFFF) - 1
    order = np.lexsort((-np.bincount(key_of_event, 0.93**history.instants_back, len(keys)), rows))
    place = np.arange(len(keys)) - offsets_of(np.bincount(rows, minlength=len(history.lengths)))[rows]
    best = np.full((len(history.lengths), count), -1)
    best[rows[place < count], place[place < count]] = items[order][place < count]
    return best


def comeback_rates(events: Events) -> np.ndarray:
    """For each item, the log of the share of its events that are repeats, against that share among all events."""
    pairs = np.sort((events.item.astype(np.int64) << 32) | events.user)
    repeats = np.bincount(pairs[~changes(pairs)] >> 32, minlength=events.n_items)
    usual = (repeats.sum() + 1) / (len(events) + 1)
    return np.log((repeats + 10 * usual) / (events.by_item.degrees + 10) / usual).astype(np.float32)
