"""Which items a request may be offered, and a scored pool of them."""

from dataclasses import dataclass

import numpy as np

from ensue.data.arrays import places_in
from ensue.data.past import Past
from ensue.data.task import Task


def excluded_pairs(past: Past, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """(rows, items) that are never offered: the basket, the user, what they refused, and repeats unless allowed."""
    rows, items = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=np.int64)]
    for history in (past.basket, None if task.repeats else past.owned(task.feedback)):
        if history is not None:
            rows.append(history.rows)
            items.append(history.items)
    refused_rows, refused_items = past.refused(task.feedback)
    rows.append(refused_rows)
    items.append(refused_items)
    if past.timeline.twins is not None:
        rows.append(np.arange(len(past)))
        items.append(past.timeline.twins.item_of_user[past.user])
    row, item = np.concatenate(rows), np.concatenate(items)
    return row[item >= 0], item[item >= 0]


def eligible_items(past: Past, task: Task) -> np.ndarray:
    """[requests, items]: what is fitted, listed or has a visible event, and is neither unavailable nor excluded."""
    eligible, attributes = np.ones((len(past), past.n_items), dtype=bool), past.item_attributes
    fitted = task.n_items if past.side == task.side else task.n_users
    if fitted < past.n_items:
        eligible[:, fitted:] = past.has_events(fitted)
        if attributes.listed is not None:
            eligible[:, : len(attributes.listed)] |= attributes.listed
    when = past.availability_time[:, None]
    if attributes.available_from is not None:
        eligible[:, : len(attributes.available_from)] &= attributes.available_from <= when
    if attributes.available_until is not None:
        eligible[:, : len(attributes.available_until)] &= when < attributes.available_until
    if past.timeline.erased_items:
        eligible[:, list(past.timeline.erased_items)] = False
    eligible[excluded_pairs(past, task)] = False
    return eligible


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
        return np.where(places >= 0, np.take_along_axis(self.items, places, 1), -1)

    def at(self, items: np.ndarray, fill: float | np.ndarray = 0.0) -> np.ndarray:
        """The scores of `items` [requests, n], with `fill` for those that have none."""
        if self.items is None:
            return self.scores[np.arange(len(items))[:, None], items]
        places = places_in(self.items, items)
        scores = np.take_along_axis(self.scores, places, 1)
        return np.where((np.take_along_axis(self.items, places, 1) == items) & (scores > -np.inf), scores, fill)

    def ranks(self, rows: np.ndarray, items: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The rank from 1 of each (row, item); equal scores count against it.

        An allowed item that was not retrieved comes last, and one that is not allowed has an infinite rank.
        """
        ranks = np.full(len(rows), np.inf)
        for number, (row, item) in enumerate(zip(rows.tolist(), items.tolist(), strict=True)):
            if not allowed[row, item]:
                continue
            scores = self.scores[row]
            own = scores[item] if self.items is None else scores[self.items[row] == item].max(initial=-np.inf)
            ranks[number] = np.count_nonzero(scores >= own if own > -np.inf else allowed[row])
        return ranks
