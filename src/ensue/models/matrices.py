"""Events as sparse matrices of ones, for the models that ignore order and repeats."""

import numpy as np
from scipy import sparse

from ensue.data.events import Events
from ensue.data.past import Past


def user_item_matrix(events: Events) -> sparse.csr_array:
    """[users, items] float32: 1 where the user has an event with the item."""
    return _ones_at(events.user, events.item, (events.n_users, events.n_items))


def history_matrix(past: Past, n_items: int) -> sparse.csr_array:
    """[requests, n_items] float32: 1 where the request's history holds the item. Other codes are left out."""
    history = past.history()
    known = (history.items >= 0) & (history.items < n_items)
    return _ones_at(history.rows[known], history.items[known], (len(past), n_items))


def _ones_at(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    matrix = sparse.csr_array((np.ones(len(rows), dtype=np.float32), (rows, columns)), shape)
    matrix.data[:] = 1
    return matrix
