"""Bought together: the cosine between two items over the baskets that hold them."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor

from ensue.data.baskets import basket_gap, basket_starts
from ensue.data.candidates import Candidates
from ensue.data.clock import DAY
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.task import Task
from ensue.features.facts import Fact, Facts
from ensue.models.baselines.item_pairs import ItemPairs, bags_of, summed_strongest
from ensue.models.settings import Settings

_PAIRS_PER_BLOCK = 1 << 22
_STORED_PAIRS = 4_000_000
_LONGEST_BASKET, _LONGEST_SESSION = 600, 30  # longer ones are cut up, since their pairs grow with the square
_RECENT_EVENTS = 3


class CooccurrenceSettings(Settings):
    neighbours: int = Field(1000, ge=1)  # kept for each item
    half_life_days: float = Field(0.0, ge=0)  # of a basket's weight; with 0, all weigh the same


class Cooccurrence(ItemPairs):
    """Scores an item by the sum of its cosines with the basket's items; without a basket, with the user's newest."""

    name = "cooccurrence"
    settings_type = CooccurrenceSettings
    log_scores = False
    settings: CooccurrenceSettings

    @classmethod
    def sized(cls, settings: Settings, events: Events, task: Task) -> Settings:
        most = 1000 if task.ties_together else 200
        return settings.with_defaults(neighbours=int(np.clip(_STORED_PAIRS // events.n_items, 10, most)))

    def refresh(self, events: Events) -> None:
        together = self.task.ties_together
        half_life = self.settings.half_life_days * DAY or np.inf
        baskets = partial(_baskets, basket_gap(events, together), together, half_life, int(events.time[-1]))
        norms = np.sqrt(events.over_users(lambda part: _squares(baskets(part)))).astype(np.float32)
        self.keep(summed_strongest(events, lambda part: _cosines(baskets(part), norms), self.settings.neighbours))

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return facts.often_together(item)

    def score_all(self, past: Past) -> Tensor:
        return torch.from_numpy(self.scores(past, whole_rows=True).scores)

    def scores(self, past: Past, whole_rows: bool) -> Candidates:
        given = self.given(past)
        given = given.where(self.is_counted(given))
        return self.sums(bags_of(given, np.ones(len(given.items))), past.n_items, whole_rows)[0]

    def given(self, past: Past) -> Histories:
        if past.basket is not None:
            return past.basket
        return (
            past.history(_LONGEST_BASKET).newest_instant() if self.task.ties_together else past.history(_RECENT_EVENTS)
        )


def _baskets(gap: int, together: bool, half_life: float, end: int, events: Events) -> sparse.csr_array:
    """[baskets, items]: the square root of the basket's weight at the time `end`, wherever it holds the item."""
    positions = events.by_user.positions
    times = events.time[positions]
    starts = basket_starts(events.user[positions], times, gap)
    place = np.arange(len(events), dtype=np.int32)
    place -= np.maximum.accumulate(place * starts)
    first = np.flatnonzero(place % (_LONGEST_BASKET if together else _LONGEST_SESSION) == 0)
    arrays = np.ones(len(events), dtype=np.float32), events.item[positions], np.append(first, len(events))
    baskets = sparse.csr_array(arrays, (len(first), events.n_items))
    baskets.sum_duplicates()
    weights = 0.5 ** np.minimum((end - times[first]) / half_life, 20)
    baskets.data = np.repeat(np.sqrt(weights), np.diff(baskets.indptr)).astype(np.float32)
    return baskets


def _squares(baskets: sparse.csr_array) -> np.ndarray:
    return np.bincount(baskets.indices, baskets.data**2, baskets.shape[1])


def _cosines(baskets: sparse.csr_array, norms: np.ndarray) -> Iterator[sparse.csr_array]:
    """A block of items at a time, so that memory stays bounded."""
    n_items = baskets.shape[1]
    sizes = np.diff(baskets.indptr)
    baskets.data /= norms[baskets.indices]
    by_item = baskets.T.tocsr()
    pairs = np.cumsum(np.bincount(baskets.indices, np.repeat(sizes, sizes), n_items))
    marks = np.searchsorted(pairs, np.arange(0, pairs[-1], _PAIRS_PER_BLOCK))
    for first, end in pairwise(np.unique([0, *marks, n_items])):
        yield by_item[first:end] @ baskets
