"""At most so many entries with one value of a column. An item counts against each of its tags, and a blank is free."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from ensue.ranking.columns import CodedCatalogue
from ensue.ranking.pool import empty_lists
from ensue.ranking.scorer import Lists

FIRST_DEPTH = 3  # times k: how far down a ranking is read at first


class Caps:
    def __init__(self, most_by_column: Mapping[str, int], columns: CodedCatalogue) -> None:
        self._most = {columns.column_name(name, "--max-per"): most for name, most in most_by_column.items()}
        self._columns = columns

    def lists(self, best: Callable[[int, np.ndarray], Lists], k: int, allowed: np.ndarray) -> Lists:
        """Walks down the rankings that `best` gives. If a list stays short, it drops used-up values and repeats."""
        lists, width = empty_lists(len(allowed), k), allowed.shape[1]
        open_rows, depth = list(range(len(allowed))), FIRST_DEPTH * k
        while open_rows:
            ranking, unfilled = best(min(depth, width), allowed), {}
            for row in open_rows:
                items = ranking.items[row][ranking.items[row] >= 0]
                places, used_up = self._walk(items, k)
                if len(places) < k and len(items) == depth:
                    unfilled[row] = items[places], used_up
                else:
                    lists.items[row, : len(places)] = items[places]
                    lists.scores[row, : len(places)] = ranking.scores[row, places]
            if unfilled:
                allowed = allowed.copy()
            for row, (chosen, used_up) in unfilled.items():
                for name, values in used_up.items():
                    allowed[row] &= ~self._columns.holding(name, values)[:width]
                allowed[row, chosen] = True
            open_rows, depth = list(unfilled), 2 * depth
        return lists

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
