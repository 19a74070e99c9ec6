"""Candidates, exclusions, ties and top-k. Validation, tests, the command line and the server all rank here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ensue.core.past import Past
from ensue.errors import EnsueError
from ensue.models.base import Model
from ensue.nn.largest import largest

_BLOCK_CELLS = 1 << 22
_BLOCK_ROWS = 512


@dataclass(frozen=True)
class Lists:
    """Best first, [requests, k]. Where fewer than k items are eligible, the row ends in items of -1."""

    items: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Ranker:
    model: Model
    block_rows: int | None = None

    def blocks(self, past: Past) -> Iterator[np.ndarray]:
        """The requests' rows, in blocks whose scores take bounded memory."""
        size = self.block_rows or min(_BLOCK_ROWS, max(16, _BLOCK_CELLS // max(1, past.n_items)))
        return (np.arange(start, min(start + size, len(past))) for start in range(0, len(past), size))

    def excluded(self, past: Past) -> tuple[np.ndarray, np.ndarray]:
        """(rows, items) that may never be offered: what a user has, unless repeats are allowed, and the user."""
        rows, items = np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64)
        if not self.model.task.repeats:
            rows, items = past.history().rows, past.history().items
        if twins := past.timeline.twins:
            rows, items = np.append(rows, np.arange(len(past))), np.append(items, twins.item_of_user[past.user])
        return rows[items >= 0], items[items >= 0]

    def candidates(self, past: Past, only: np.ndarray | None = None, exclude: np.ndarray | None = None) -> np.ndarray:
        """[requests, items]: the fitted ids and any others with a visible event, less every exclusion."""
        allowed = np.ones((len(past), past.n_items), dtype=bool)
        fitted = self.model.task.n_items
        if self.model.serves_both_sides and past.side != self.model.task.side:
            fitted = self.model.task.n_users
        if fitted < past.n_items:
            allowed[:, fitted:] = past.has_events(fitted)
        allowed[:, list(past.timeline.erased_items)] = False
        if only is not None:
            allowed &= np.bincount(only, minlength=past.n_items) > 0
        if exclude is not None:
            allowed[:, exclude] = False
        allowed[self.excluded(past)] = False
        return allowed

    @torch.no_grad()
    def scores(self, past: Past, allowed: np.ndarray) -> Tensor:
        """The model's scores for one block, on the CPU, with minus infinity for whatever is not allowed."""
        scores = self.model.score_all(past, torch.from_numpy(allowed)).cpu()
        if not math.isfinite(scores.sum()) and not scores.isfinite().all():
            raise EnsueError(f"{self.model.name} gave scores that are NaN or infinite. Try a lower learning_rate.")
        scores.numpy()[~allowed] = -np.inf
        return scores

    def top(self, past: Past, k: int, only: np.ndarray | None = None, exclude: np.ndarray | None = None) -> Lists:
        """The best k for each request. `only` and `exclude` hold item codes."""
        lists = Lists(np.empty((len(past), k), dtype=np.int64), np.empty((len(past), k), dtype=np.float32))
        for rows in self.blocks(past):
            block = past if len(rows) == len(past) else past.take(rows)
            best = top_k(self.scores(block, self.candidates(block, only, exclude)), k)
            lists.items[rows], lists.scores[rows] = best.items, best.scores
        return lists


def top_k(scores: Tensor, k: int) -> Lists:
    """The k highest finite scores of each row. Equal scores go by code, so a list never depends on its batch."""
    values, items = (part.numpy() for part in largest(scores, min(k + 1, scores.shape[1])))
    if values.shape[1] > k:
        for row in np.flatnonzero((values[:, k] == values[:, k - 1]) & (values[:, k] > -np.inf)):
            above = int((values[row] > values[row, k]).sum())
            items[row, above:] = np.flatnonzero(scores[row].numpy() == values[row, k])[: k + 1 - above]
    items = items[np.arange(len(items))[:, None], np.lexsort((items, -values))]
    lists = Lists(np.full((len(items), k), -1, dtype=np.int64), np.full((len(items), k), -np.inf, dtype=np.float32))
    width = min(k, items.shape[1])
    lists.items[:, :width], lists.scores[:, :width] = np.where(values > -np.inf, items, -1)[:, :k], values[:, :k]
    return lists


def ranks_of(scores: Tensor, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The rank from 1 of each (row, item); equal scores count against it. Infinite where it was not allowed."""
    grid = scores.numpy()
    own = grid[rows, items]
    ranks = np.array([np.count_nonzero(grid[row] >= score) for row, score in zip(rows.tolist(), own, strict=True)])
    return np.where(own > -np.inf, ranks, np.inf)
