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
# An item, and by place its probability to stand there before the swaps.
_Slot = tuple[int, dict[int, float]]


@dataclass(frozen=True)
class Explored:
    """One list, by place."""

    items: list[int]
    propensities: list[float]
    sources: list[int]  # the place that each entry had before; -1 for a drawn one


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
        entries = listed[-length:].tolist()
        weights = self.weights[row] * allowed
        own_weight = float(weights[entries].min())
        weights[listed] = 0
        swapped = min(self.share * _SWAPPED if weights.any() else self.share, (length - 1) / length)
        draws = _Draws(entries, (self.share - swapped) / (1 - swapped), weights, own_weight, room)
        slots = draws.made(self.items[row].tolist(), self.random)
        order = self._swaps(length, swapped)
        moved = swapped / max(1, length - 1)  # the probability to end in one given other place
        explored = Explored([], [], [])
        for place, source in enumerate(order):
            item, by_place = slots[source]
            here = by_place.get(place, 0.0)
            explored.items.append(item)
            explored.propensities.append(min(1.0, (1 - swapped) * here + moved * (sum(by_place.values()) - here)))
            explored.sources.append(source if item == entries[source] else -1)
        return explored

    def _swaps(self, length: int, share: float) -> list[int]:
        """An order in which each place has the probability `share` to hold another's entry, any other's alike."""
        order = list(range(length))
        pairs = min(int(share * length / 2 + self.random.random()), length // 2)
        if pairs:
            for first, second in self.random.permutation(length)[: 2 * pairs].reshape(pairs, 2).tolist():
                order[first] = second
                order[second] = first
        return order


class _Draws:
    """`weights` is by code, with 0 for what is not allowed or is on the list. Every entry weighs `own_weight`."""

    def __init__(
        self, entries: list[int], share: float, weights: np.ndarray, own_weight: float, room: Room | None
    ) -> None:
        self._entries = entries
        self._weights = weights
        self._own_weight = own_weight
        self._room = room
        self._count = max(1, min(math.ceil(share * len(entries) - 1e-9), len(entries)))
        self._rate = share / self._count  # the probability that one given draw is made, and falls on one given place

    def made(self, proposals: list[int], random: np.random.Generator) -> list[_Slot]:
        """For each place, after the draws."""
        length = len(self._entries)
        rate = self._rate
        totals = self._totals()
        leaving = [rate * sum(1 - self._own_weight / total for total in own) for own in totals]
        if self._room is None:  # every place has the same pools
            totals *= length
            leaving *= length
        slots = [(entry, {place: 1 - leaving[place]}) for place, entry in enumerate(self._entries)]
        for draw, place in enumerate(random.permutation(length)[: self._count].tolist()):
            if random.random() < rate * length * (1 - self._own_weight / totals[place][draw]):
                item = self._item(draw, self._weights_at(place), proposals, random)
                weight = rate * float(self._weights[item])
                fitting = [at for at, entry in enumerate(self._entries) if self._fits(item, draw, entry)]
                slots[place] = item, {at: weight / totals[at][draw] for at in fitting}
        return slots

    def _item(self, draw: int, weights: np.ndarray, proposals: list[int], random: np.random.Generator) -> int:
        """The first proposal that is in the pool is a true draw from it (rejection sampling)."""
        for item in proposals:
            if weights[item] and (item + self._entries[0]) % self._count == draw:
                return item
        return int(_drawn(weights * (self._draws == draw), 1, random)[0])

    @cached_property
    def _draws(self) -> np.ndarray:
        """Each code's pool. The deal differs by list, so that no item is always in a late one, which has less room."""
        return (np.arange(len(self._weights)) + self._entries[0]) % self._count

    def _fits(self, item: int, draw: int, entry: int) -> bool:
        return self._room is None or self._room(entry)[item] > draw

    def _weights_at(self, place: int) -> np.ndarray:
        if self._room is None:
            return self._weights
        return self._weights * (self._room(self._entries[place])[: len(self._weights)] > self._draws)

    def _totals(self) -> list[list[float]]:
        """The weight of each draw's pool: for each place, or without caps once for all."""
        places = range(1 if self._room is None else len(self._entries))
        if self._count == 1:
            return [[self._own_weight + float(self._weights_at(place).sum())] for place in places]
        sums = (np.bincount(self._draws, self._weights_at(place), self._count) for place in places)
        return [(self._own_weight + each).tolist() for each in sums]


def _drawn(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Codes by their weights, with repeats. Without any weight they are the last code."""
    totals = weights.cumsum()
    return np.minimum(totals.searchsorted(random.random(count) * totals[-1], side="right"), len(weights) - 1)
