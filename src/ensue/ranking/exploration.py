"""Exploration: the step after the rules, which hands a share of a list's places to chance.

It has two parts, chosen so that the probability of each item at each place has a closed form.

Draws. Each draw takes a place at random and fills it from a pool of its own, so no two draws meet on an item. A pool
holds a part of the allowed items that are not on the list, and the entry that stands in the place. Draw number d may
add an item only where the caps have room for more than d, so all draws fit together.

Swaps. Pairs of places then change their entries. Without them, no entry could be seen in another entry's place, and a
log could not tell how another order would do.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensue.data.filters import Filter
from ensue.data.past import Past

_SWAPPED = 0.2  # of the explored places
_PROPOSALS = 3  # for each draw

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

    def proposals(self, past: Past, k: int, allowed: Filter) -> "Proposals":
        """Half of the weight goes by few impressions. The other half is even, so that no propensity is tiny."""
        weights = allowed.mask / (1 + past.times_shown())
        for row, mask in zip(weights, allowed.mask, strict=True):
            np.add(row, row.sum() / max(1, np.count_nonzero(mask)), out=row, where=mask)
        count = _PROPOSALS * math.ceil(self.share * k)
        return Proposals(
            self.share, self.random, weights, np.array([_drawn(row, count, self.random) for row in weights])
        )


@dataclass(frozen=True)
class Proposals:
    """Items that are drawn before the lists are known, so that a model can score them in its one pass."""

    share: float
    random: np.random.Generator
    weights: np.ndarray  # [requests, codes]
    items: np.ndarray  # [requests, n]

    def explored(self, row: int, listed: np.ndarray, length: int, allowed: np.ndarray, room: Room | None) -> Explored:
        """The last `length` of the `listed` codes are the page that the rules made."""
        entries = listed[-length:]
        weights = self.weights[row] * allowed
        own_weights = weights[entries]
        weights[listed] = 0
        pools = _Pools(weights, own_weights, self.items[row], room)
        has_others = np.count_nonzero(weights) > 0
        swapped = min(self.share * _SWAPPED if has_others else self.share, (length - 1) / length)
        drawn = (self.share - swapped) / (1 - swapped)
        draws = _Draws(entries, pools, drawn * length)
        order = self._swaps(length, swapped)
        items = entries[order]
        anywhere = draws.stays()[order]  # each entry's probability to be on the list before the swaps
        here = anywhere * (order == np.arange(length))  # and to be in the very place that it has now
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


@dataclass(frozen=True)
class _Pools:
    """What one list's draws choose from."""

    weights: np.ndarray  # by code; 0 for what is not allowed, or is on the list
    own_weights: np.ndarray  # by place, of the entries
    proposals: np.ndarray
    room: Room | None


class _Draws:
    def __init__(self, entries: np.ndarray, pools: _Pools, expected: float) -> None:
        self._entries = entries
        self._pools = pools
        self._count = max(1, min(math.ceil(expected - 1e-9), len(entries)))
        self._rate = min(1.0, expected / self._count)  # how often each draw is made
        self._totals = pools.own_weights[:, None] + self._pool_totals()  # [places, draws]

    def stays(self) -> np.ndarray:
        """For each place, the probability that it keeps its entry."""
        leaves = self._count - (self._pools.own_weights[:, None] / self._totals).sum(1)
        return 1 - self._rate / len(self._entries) * leaves

    def made(self, random: np.random.Generator) -> list[tuple[int, int, np.ndarray]]:
        """For each draw that changes its place: the place, the item, and the item's probability at every place."""
        length = len(self._entries)
        found = []
        for draw, place in enumerate(random.permutation(length)[: self._count].tolist()):
            if random.random() >= self._rate * (1 - self._pools.own_weights[place] / self._totals[place, draw]):
                continue
            item = self._item(draw, self._weights_at(place), random)
            by_place = self._rate / length * self._pools.weights[item] / self._totals[:, draw]
            if room := self._pools.room:
                by_place *= [room(entry)[item] > draw for entry in self._entries.tolist()]
            found.append((place, item, by_place))
        return found

    def _item(self, draw: int, weights: np.ndarray, random: np.random.Generator) -> int:
        """The first proposal that is in the pool is a true draw from it (rejection sampling)."""
        for item in self._pools.proposals.tolist():
            if weights[item] and self._draw_of(item) == draw:
                return item
        return int(_drawn(weights * (self._draws == draw), 1, random)[0])

    def _draw_of(self, codes: int | np.ndarray) -> int | np.ndarray:
        """The deal differs from list to list, so that no item is always in a late pool, which has the least room."""
        return (codes + int(self._entries[0])) % self._count

    @cached_property
    def _draws(self) -> np.ndarray:
        return np.asarray(self._draw_of(np.arange(len(self._pools.weights))))

    def _weights_at(self, place: int) -> np.ndarray:
        weights = self._pools.weights
        if self._pools.room is None:
            return weights
        return weights * (self._pools.room(int(self._entries[place]))[: len(weights)] > self._draws)

    def _pool_totals(self) -> np.ndarray:
        places = range(1 if self._pools.room is None else len(self._entries))
        if self._count == 1:
            return np.array([[self._weights_at(place).sum()] for place in places])
        return np.array([np.bincount(self._draws, self._weights_at(place), self._count) for place in places])


def _drawn(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Codes by their weights, with repeats. Without any weight they are the last code."""
    totals = weights.cumsum()
    return np.minimum(totals.searchsorted(random.random(count) * totals[-1], side="right"), len(weights) - 1)
