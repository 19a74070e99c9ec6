"""At most so many entries with one value of a column. An item counts against each of its tags, and a blank is free."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from ensue.data.filters import Filter, Pairs
from ensue.ranking.columns import CodedCatalogue
from ensue.ranking.scorer import Lists, empty_lists

FIRST_DEPTH = 3  # times k: how far down a ranking is read at first


class Caps:
    def __init__(self, most_by_column: Mapping[str, int], columns: CodedCatalogue) -> None:
        self._most = {columns.column_name(name, "--max-per"): most for name, most in most_by_column.items()}
        self._columns = columns

    def lists(self, best: Callable[[int, Filter], Lists], k: int, allowed: Filter) -> Lists:
        """Walks down the rankings that `best` gives. If a list stays short, it drops used-up values and repeats."""
        lists = empty_lists(allowed.requests, k)
        n_items = len(allowed.shared)
        open_rows = list(range(allowed.requests))
        depth = FIRST_DEPTH * k
        while open_rows:
            ranking = best(min(depth, n_items), allowed)
            capped = {}
            for row in open_rows:
                items = ranking.items[row][ranking.items[row] >= 0]
                places, used_up = self._walk(items, k)
                if len(places) < k and len(items) == depth:
                    others = self._holding(used_up, items[places], n_items)
                    capped[row] = Pairs(np.full(len(others), row), others)
                else:
                    lists.items[row, : len(places)] = items[places]
                    lists.scores[row, : len(places)] = ranking.scores[row, places]
            if capped:
                allowed = allowed.without(Pairs.join(list(capped.values())))
            open_rows = list(capped)
            depth *= 2
        return lists

    def _holding(self, values: dict[str, set[Hashable]], chosen: np.ndarray, n_items: int) -> np.ndarray:
        """The codes with any of these values, but for the chosen ones."""
        holding = np.any([self._columns.holding(name, own)[:n_items] for name, own in values.items()], axis=0)
        holding[chosen] = False
        return np.flatnonzero(holding)

    def _walk(self, items: np.ndarray, k: int) -> tuple[list[int], dict[str, set[Hashable]]]:
        """The places of the first k items that break no cap, and for each column the values that reached theirs."""
        values = {name: self._columns.values_at(name, items) for name in self._most}
        counts: dict[tuple[str, Hashable], int] = {}
        used_up: dict[str, set[Hashable]] = {name: set() for name in self._most}
        places: list[int] = []
        for place in range(len(items)):
            if len(places) == k:
                break
            if not all(used_up[name].isdisjoint(values[name][place]) for name in values):
                continue
            places.append(place)
            for name, most in self._most.items():
                for value in values[name][place]:
                    counts[name, value] = count = counts.get((name, value), 0) + 1
                    if count == most:
                        used_up[name].add(value)
        return places, used_up
