"""Negative items for pairwise losses."""

import numpy as np

from ensue.core.events import Events

_BITMAP_CELLS = 1 << 27
_REDRAWS = 32


def unseen_items(events: Events, users: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """[users, count] items, uniform with replacement among those that the user has no event with.

    A user who has nearly every item may be left with a seen one, since redrawing is bounded.
    """
    items = rng.integers(events.n_items, size=len(users) * count)
    bases = np.repeat(users.astype(np.int64) * events.n_items, count)
    pending = np.arange(len(items))
    for _ in range(_REDRAWS):
        pending = pending[_has_pairs(events, bases[pending] + items[pending])]
        if not len(pending):
            break
        items[pending] = rng.integers(events.n_items, size=len(pending))
    return items.reshape(len(users), count)


def _has_pairs(events: Events, keys: np.ndarray) -> np.ndarray:
    cells = events.n_users * events.n_items

    def pairs() -> np.ndarray:
        seen = np.unique(events.user.astype(np.int64) * events.n_items + events.item)
        if cells > _BITMAP_CELLS:
            return seen
        bitmap = np.zeros(cells, dtype=bool)
        bitmap[seen] = True
        return bitmap

    table = events.derived(("pairs", events.side), pairs)
    return table[keys] if cells <= _BITMAP_CELLS else table.take(np.searchsorted(table, keys), mode="clip") == keys
