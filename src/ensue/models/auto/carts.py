"""Signals for a request with a basket. Every signal is [requests, candidates]."""

import numpy as np

from ensue.data.arrays import changes, offsets_of
from ensue.data.clock import DAY
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.models.auto.own import OWN_EVENTS, Matches
from ensue.models.baselines.cooccurrence import Cooccurrence

CART_SIGNALS = 7
_GIVEN = 5  # the newest items of the basket that are looked at one by one
_EVENTS_OF_ITEM, _NEIGHBOURS, _LONGEST = 150, 60, 150


def cosine_signals(
    pairs: Cooccurrence, past: Past, items: np.ndarray, sums: np.ndarray, best: np.ndarray
) -> list[np.ndarray]:
    """Cosines with the basket's items: their mean, their sum against the `best` sum, the largest, and the least."""
    assert past.basket is not None
    basket = past.basket.where(pairs.is_counted(past.basket))
    largest, least = np.zeros_like(sums), np.full_like(sums, np.inf)
    for step in range(min(_GIVEN, int(basket.lengths.max(initial=0)))):
        cosines = pairs.mean_over(basket.where(basket.steps_back == step), items, past.n_items)
        np.maximum(largest, cosines, out=largest)
        np.minimum(least, cosines, out=least, where=basket.lengths[:, None] > step)
    means, least = sums / np.maximum(basket.lengths, 1)[:, None], np.minimum(least, largest)
    return [np.log(means + 0.01), sums / (best + 1e-6), np.log(largest + 0.01), np.log(least + 0.01)]


def neighbour_signals(past: Past, padded: np.ndarray, ties_together: bool) -> list[np.ndarray]:
    """How much each candidate stands in earlier baskets like this one: the user's own, and anyone's."""
    span = 1 if ties_together else DAY  # the time within which one user's events are one basket
    return [*_own_baskets(past, padded, span), _similar_baskets(past, padded, span)]


def _own_baskets(past: Past, padded: np.ndarray, span: int) -> list[np.ndarray]:
    assert past.basket is not None
    history = past.history(OWN_EVENTS)
    history = history.where(history.steps_back >= past.basket.lengths[history.rows])
    basket_of = np.cumsum(changes(history.rows, history.times // span)) - 1
    is_given = np.isin((history.rows << 32) + history.items, (past.basket.rows << 32) + past.basket.items)
    overlap = np.bincount(basket_of, is_given)[basket_of] / past.basket.lengths[history.rows].clip(min=1)
    matches = Matches(history, padded, past.time)
    weights = overlap**2 * 0.9**history.instants_back
    # The second is near 1 for an item that this user takes only together with the given ones.
    return [np.log(matches.total(weights) + 0.03), matches.total(overlap) / (matches.total() + 0.5)]


def _similar_baskets(past: Past, padded: np.ndarray, span: int) -> np.ndarray:
    """Among the latest baskets with a given item, those with the most of them vote. A large one counts less."""
    assert past.basket is not None
    given = past.basket.latest(_GIVEN)
    takers = past.mirror(given.rows, given.items).history(_EVENTS_OF_ITEM)
    found = np.stack([given.rows[takers.rows], takers.times // span, takers.items])
    (rows, periods, users), overlap = np.unique(found, axis=1, return_counts=True)
    overlap = np.minimum(overlap, given.lengths[rows])

    order = np.lexsort((-periods, -overlap, rows))
    kept = order[np.arange(len(order)) - offsets_of(np.bincount(rows, minlength=len(past)))[rows] < _NEIGHBOURS]
    rows, start = rows[kept], periods[kept] * span
    baskets = past.timeline.live(users[kept], np.minimum(start + span, past.cutoff[rows]) - 1).history(_LONGEST)
    baskets = baskets.where(baskets.times >= start[baskets.rows])
    votes = overlap[kept] ** 2 / np.sqrt(baskets.lengths + 1)

    joined = Histories(np.bincount(rows[baskets.rows], minlength=len(past)), baskets.items, baskets.times)
    shares = Matches(joined, padded, past.time).total(votes[baskets.rows])
    return np.log(shares / (np.bincount(rows, votes, len(past))[:, None] + 1) + 0.02)
