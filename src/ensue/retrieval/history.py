"""Candidates from the query user's own events."""

import numpy as np

from ensue.data.arrays import offsets_of, pack, unpack
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.retrieval.base import Batch, Retriever, Setup

OWN_EVENTS = 2000  # how far back a user's repeats are counted


class LatestItems(Retriever):
    name = "latest items"

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        feedback = setup.task.feedback
        return setup.task.repeats or len(feedback.target) < len(feedback.types)

    def retrieve(self, batch: Batch) -> np.ndarray:
        history = batch.past.history(self.setup.size)
        return history.padded(history.items, self.setup.size, "left")


class Favourites(Retriever):
    name = "favourites"

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.repeats and setup.habits

    def retrieve(self, batch: Batch) -> np.ndarray:
        return favourites(batch.past.history(OWN_EVENTS), self.setup.size)


class Approaches(Retriever):
    name = "approaches"

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.two_sided

    def retrieve(self, batch: Batch) -> np.ndarray:
        latest = approaches(batch.past).latest(self.setup.size)
        return latest.padded(latest.items, self.setup.size, "left")


def approaches(past: Past) -> Histories:
    """Within one population: who has chosen the query user, as codes of candidates."""
    twins = past.timeline.twins
    if twins is None:
        return Histories.empty(len(past))
    chosen_by = past.mirror(np.arange(len(past)), twins.item_of_user[past.user]).history(OWN_EVENTS)
    return Histories(chosen_by.lengths, twins.item_of_user[chosen_by.items], chosen_by.times)


def favourites(history: Histories, count: int) -> np.ndarray:
    """[requests, count]: the items with the highest faded counts in each history, and then -1."""
    keys, key_of_event = np.unique(pack(history.rows, history.items), return_inverse=True)
    rows, items = unpack(keys)
    faded_counts = np.bincount(key_of_event, 0.93**history.instants_back, len(keys))
    order = np.lexsort((-faded_counts, rows))
    place = np.arange(len(keys)) - offsets_of(np.bincount(rows, minlength=len(history.lengths)))[rows]
    kept = place < count
    best = np.full((len(history.lengths), count), -1)
    best[rows[kept], place[kept]] = items[order][kept]
    return best
