"""Exploration: the step after the rules, which hands a share of a list's places to chance.

It has two parts, chosen so that the probability of each item at each place has a closed form.

Draws. Each draw takes a place at random and fills it from a pool of its own, so no two draws meet on an item. A pool
holds a part of the allowed items that are not on the list, and the entry that stands in the place.

Swaps. Pairs of places then change their entries. Without them, no entry could be seen in another entry's place, and a
log could not tell how another order would do.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ensue.data.past import Past

_SWAPPED = 0.2  # of the explored places

# For an entry that leaves a list: by code, how many more items like each one the caps would let in.
Room = Callable[[int], np.ndarray]


@dataclass(frozen=True)
class Explored:
    """One list, by place."""

    items: np.ndarray
    propensities: np.ndarray
    sources: np.ndarray  # the place that each entry had before; -1 for a drawn one


@dataclass(frozen=True)
class Exploration:
    share: float
    random: np.random.Generator

    def novelty(self, past: Past) -> np.ndarray:
        """[requests, items]: 1 for an item that was never shown, and less with each impression."""
        return np.ones((len(past), past.n_items))

    def explored(self, entries: np.ndarray, others: np.ndarray, novelty: np.ndarray, room: Room | None) -> Explored:
        """`entries` is the list that the rules made, and `others` has the allowed codes that are not on it."""
        length = len(entries)
        swapped = min(self.share * _SWAPPED if len(others) else self.share, (length - 1) / length)
        drawn = (self.share - swapped) / (1 - swapped) if len(others) else 0.0
        draws = _Draws(entries, others, novelty, room, drawn * length)
        order = self._swaps(length, swapped)
        items = entries[order]
        anywhere = draws.stays()[order]  # each entry's probability to be on the list before the swaps
        here = np.where(order == np.arange(length), anywhere, 0.0)  # and to be in the very place that it has now
        sources = order.copy()
        for place, item, by_place in draws.made(self.random):
            place = order[place]  # swaps are their own inverse
            items[place] = item
            anywhere[place] = by_place.sum()
            here[place] = by_place[place]
            sources[place] = -1
        propensities = (1 - swapped) * here + swapped / max(1, length - 1) * (anywhere - here)
        return Explored(items, np.minimum(propensities, 1.0), sources)

    def _swaps(self, length: int, share: float) -> np.ndarray:
        """An order in which each place has the probability `share` to hold another's entry, any other's alike."""
        order = np.arange(length)
        pairs = min(int(share * length / 2 + self.random.random()), length // 2)
        if pairs:
            first, second = self.random.permutation(length)[: 2 * pairs].reshape(2, pairs)
            order[first] = second
            order[second] = first
        return order


class _Draws:
    """Draw number d may add an item only where the caps have room for more than d, so all draws fit together."""

    def __init__(
        self, entries: np.ndarray, others: np.ndarray, novelty: np.ndarray, room: Room | None, expected: float
    ) -> None:
        self._entries = entries
        self._room = room
        self._count = max(1, min(math.ceil(expected - 1e-9), len(entries)))
        self._rate = min(1.0, expected / self._count)  # how often each draw is made
        # Half of the weight is spread evenly, which keeps every propensity large enough to estimate from.
        even = novelty[others].mean() if len(others) else 1.0
        self._own_weights = novelty[entries] + even
        # The deal differs from list to list, so that no item is always in a late pool, which has the least room.
        starts = (np.arange(self._count) + entries[0]) % self._count
        self._pools = [others[start :: self._count] for start in starts.tolist()]
        self._weights = [novelty[pool] + even for pool in self._pools]
        self._totals = self._own_weights[:, None] + self._pool_totals()  # [places, draws]

    def stays(self) -> np.ndarray:
        """For each place, the probability that it keeps its entry."""
        leaves = 1 - self._own_weights[:, None] / self._totals
        return 1 - self._rate / len(self._entries) * leaves.sum(1)

    def made(self, random: np.random.Generator) -> list[tuple[int, int, np.ndarray]]:
        """For each draw that changes its place: the place, the item, and the item's probability at every place."""
        length = len(self._entries)
        found = []
        for draw, place in enumerate(random.permutation(length)[: self._count].tolist()):
            if random.random() >= self._rate:
                continue
            weights = self._weights_at(place, draw)
            chosen = int(weights.cumsum().searchsorted(random.random() * self._totals[place, draw], side="right"))
            if chosen == len(weights):  # the entry itself
                continue
            item = int(self._pools[draw][chosen])
            by_place = self._rate / length * weights[chosen] / self._totals[:, draw]
            if self._room is not None:
                by_place *= [self._room(entry)[item] > draw for entry in self._entries.tolist()]
            found.append((place, item, by_place))
        return found

    def _pool_totals(self) -> np.ndarray:
        if self._room is None:
            return np.array([weights.sum() for weights in self._weights])
        items = np.concatenate(self._pools)
        weights = np.concatenate(self._weights)
        draws = np.arange(self._count).repeat(list(map(len, self._pools)))
        fitting = (weights * (self._room(entry)[items] > draws) for entry in self._entries.tolist())
        return np.array([np.bincount(draws, each, self._count) for each in fitting])

    def _weights_at(self, place: int, draw: int) -> np.ndarray:
        if self._room is None:
            return self._weights[draw]
        return self._weights[draw] * (self._room(int(self._entries[place]))[self._pools[draw]] > draw)
