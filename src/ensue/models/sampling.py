"""Sampling ids and edges. A draw is a pure function of its inputs, so it does not depend on the rest of a batch."""

from collections.abc import Callable

import numpy as np

from ensue.data.arrays import scramble
from ensue.data.events import Side
from ensue.data.ids import UNKNOWN


def id_dropout(codes: np.ndarray, side: Side, rate: float, seed: int) -> np.ndarray:
    """The codes, with a share of the ids replaced by UNKNOWN. One seed drops an id wherever it comes up."""
    nodes = 2 * codes + (side == "item")
    dropped = scramble(nodes + seed) / 2.0**64 < rate
    return np.where(dropped, UNKNOWN, codes)


def without_replacement(sizes: np.ndarray, count: int, draw_below: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """[rows, count]: a uniform subset of range(size) for each row, by Floyd's algorithm.

    `draw_below` maps limits [count, rows] to uniform integers below them. A row whose size is under `count` starts
    with its whole range.
    """
    highest = np.maximum(sizes, count) - count + np.arange(count)[:, None]
    picks = draw_below(highest + 1)
    for slot in range(1, count):
        taken = (picks[:slot] == picks[slot]).any(axis=0)
        picks[slot] = np.where(taken, highest[slot], picks[slot])
    return picks.T


def unique_inverse(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique(values, return_inverse=True)` for integers from 0, without a sort where they are dense."""
    size = int(values.max(initial=-1)) + 1
    if size > 16 * len(values):
        return np.unique(values, return_inverse=True)
    present = np.zeros(size, dtype=bool)
    present[values] = True
    unique = np.flatnonzero(present)
    places = np.empty(size, dtype=np.int64)
    places[unique] = np.arange(len(unique))
    return unique, places[values]
