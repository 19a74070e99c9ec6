"""A scored pool of items for each request."""

from dataclasses import dataclass

import numpy as np

from ensue.data.arrays import along_rows, places_in
from ensue.data.filters import Filter


def union(lists: list[np.ndarray], n_items: int) -> np.ndarray:
    """Each row's distinct codes from 0 to below `n_items`, sorted, with `n_items` to fill its end."""
    items = np.concatenate(lists, axis=1, dtype=np.int32, casting="unsafe")
    items.sort()
    dropped = items < 0
    dropped[:, 1:] |= items[:, 1:] == items[:, :-1]
    items[dropped] = n_items
    items.sort()
    return items[:, : max(1, np.count_nonzero((items < n_items).any(0)))].astype(np.int64)


@dataclass(frozen=True)
class Candidates:
    """Scored items for each request, in the order of their codes. A place that holds none scores minus infinity."""

    scores: np.ndarray  # [requests, places] float32
    items: np.ndarray | None = None  # the code at each place; None if the places are all the codes

    def codes_at(self, places: np.ndarray) -> np.ndarray:
        """The codes at `places` [requests, n]. A place of -1 stays -1."""
        if self.items is None:
            return places
        return np.where(places >= 0, along_rows(self.items, places), -1)

    def mask(self, allowed: Filter) -> np.ndarray:
        """[requests, places]: where an allowed item stands."""
        return allowed.mask if self.items is None else allowed.allows(self.items)

    def at(self, items: np.ndarray, fill: float | np.ndarray = 0.0) -> np.ndarray:
        """The scores of `items` [requests, n], with `fill` for those that have none."""
        if self.items is None:
            return along_rows(self.scores, items)
        places = places_in(self.items, items)
        scores = along_rows(self.scores, places)
        return np.where((along_rows(self.items, places) == items) & (scores > -np.inf), scores, fill)

    def ranks(self, rows: np.ndarray, items: np.ndarray, allowed: Filter) -> np.ndarray:
        """The rank from 1 of each (row, item); equal scores count against it.

        An allowed item that was not retrieved comes last, and one that is not allowed has an infinite rank.
        """
        ranks = np.full(len(rows), np.inf)
        for number in np.flatnonzero(allowed.has(rows, items)).tolist():
            row = rows[number]
            item = items[number]
            scores = self.scores[row]
            own = scores[item] if self.items is None else scores[self.items[row] == item].max(initial=-np.inf)
            ranks[number] = np.count_nonzero(scores >= own) if own > -np.inf else allowed.counts[row]
        return ranks
