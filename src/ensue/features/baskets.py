"""Features of a request with a basket."""

import numpy as np

from ensue.data.arrays import changes, offsets_of, pack
from ensue.data.clock import DAY
from ensue.data.histories import Histories
from ensue.features.base import CandidateBatch, Feature
from ensue.features.facts import Fact, Facts
from ensue.features.matches import Matches
from ensue.retrieval.base import CART
from ensue.retrieval.history import OWN_EVENTS

NEWEST_IN_BASKET = 5  # the items that are looked at one by one
_EVENTS_OF_ITEM = 150
_NEIGHBOURS = 60
_LONGEST = 150


class CartRequest(Feature):
    name = "cart request"
    columns = ("history length", "no history", "basket size", "with time")
    rankers = (CART,)
    per_request = True

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        assert batch.past.basket is not None
        sizes = batch.past.basket.lengths
        earlier = batch.past.lengths - sizes
        out[:, 0] = np.log1p(earlier)
        out[:, 1] = earlier == 0
        out[:, 2] = np.log1p(sizes)
        out[:, 3] = batch.requests.with_time


class SimilarBaskets(Feature):
    """How much a candidate stands in earlier baskets like this one: the user's own, and anyone's."""

    name = "similar baskets"
    columns = ("own", "own share", "anyone's")
    rankers = (CART,)

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        past = batch.past
        assert past.basket is not None
        span = 1 if self.setup.task.ties_together else DAY  # the time within which one user's events are one basket
        history = past.history(OWN_EVENTS)
        history = history.where(history.steps_back >= past.basket.lengths[history.rows])
        basket_of = np.cumsum(changes(history.rows, history.times // span)) - 1
        is_given = np.isin(pack(history.rows, history.items), pack(past.basket.rows, past.basket.items))
        overlap = np.bincount(basket_of, is_given)[basket_of] / past.basket.lengths[history.rows].clip(min=1)
        matches = Matches(history, batch.items, past.time)
        out[:, 0] = np.log(matches.total(overlap**2 * 0.9**history.instants_back) + 0.03)
        out[:, 1] = matches.total(overlap) / (matches.total() + 0.5)  # near 1 if taken only with the given items
        out[:, 2] = np.log(_votes(batch, past.basket.latest(NEWEST_IN_BASKET), span) + 0.02)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return facts.often_together(item)


def _votes(batch: CandidateBatch, given: Histories, span: int) -> np.ndarray:
    """Among the latest baskets with a given item, those with the most of them vote. A large one counts less."""
    past = batch.past
    takers = past.mirror(given.rows, given.items).history(_EVENTS_OF_ITEM)
    found = np.stack([given.rows[takers.rows], takers.times // span, takers.items])
    (rows, periods, users), overlap = np.unique(found, axis=1, return_counts=True)
    overlap = np.minimum(overlap, given.lengths[rows])

    order = np.lexsort((-periods, -overlap, rows))
    place = np.arange(len(order)) - offsets_of(np.bincount(rows, minlength=len(past)))[rows]
    kept = order[place < _NEIGHBOURS]
    rows = rows[kept]
    start = periods[kept] * span
    baskets = past.timeline.live(users[kept], np.minimum(start + span, past.cutoff[rows]) - 1).history(_LONGEST)
    baskets = baskets.where(baskets.times >= start[baskets.rows])
    votes = overlap[kept] ** 2 / np.sqrt(baskets.lengths + 1)

    joined = Histories(np.bincount(rows[baskets.rows], minlength=len(past)), baskets.items, baskets.times)
    received = Matches(joined, batch.items, past.time).total(votes[baskets.rows])
    return received / (np.bincount(rows, votes, len(past))[:, None] + 1)
