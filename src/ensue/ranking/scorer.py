"""Candidates, exclusions, ties and top-k. Validation, tests, the command line and the server all rank here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ensue.data.candidates import Candidates, eligible_items, excluded_pairs
from ensue.data.past import Past
from ensue.errors import EnsueError
from ensue.models.base import Model
from ensue.nn.select import best_columns

_BLOCK_CELLS = 1 << 22
_BLOCK_ROWS = 512


@dataclass(frozen=True)
class Lists:
    """Best first, [requests, k]. Where fewer than k items are eligible, the row ends in items of -1."""

    items: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Scorer:
    model: Model
    block_rows: int | None = None

    def blocks(self, past: Past) -> Iterator[np.ndarray]:
        """The requests' rows, in blocks whose scores take bounded memory."""
        size = self.block_rows or min(_BLOCK_ROWS, max(16, _BLOCK_CELLS // max(1, past.n_items)))
        return (np.arange(start, min(start + size, len(past))) for start in range(0, len(past), size))

    def excluded(self, past: Past) -> tuple[np.ndarray, np.ndarray]:
        return excluded_pairs(past, self.model.task)

    def eligible(self, past: Past) -> np.ndarray:
        """[requests, items]: each request's candidates before any filter. It is shared, so copy it to change it."""
        return past.derived(("eligible", self.model.task), lambda: eligible_items(past, self.model.task))

    def candidates(self, past: Past, only: np.ndarray | None = None, exclude: np.ndarray | None = None) -> np.ndarray:
        """The eligible items that two lists of codes leave."""
        if only is None and exclude is None:
            return self.eligible(past)
        wanted = np.ones(past.n_items, dtype=bool) if only is None else np.bincount(only, minlength=past.n_items) > 0
        if exclude is not None:
            wanted[exclude] = False
        return self.eligible(past) & wanted

    @torch.no_grad()
    def retrieve(self, past: Past, n: int, allowed: np.ndarray) -> Candidates:
        """For one block: a pool with the best `n` of the allowed items or more, and with no others."""
        pool = self.model.retrieve(past, n, self.eligible(past), allowed)
        if pool.items is None:
            self._require_finite(pool.scores)
            np.copyto(pool.scores, -np.inf, where=~allowed)
        else:
            self._require_finite(pool.scores[pool.scores != -np.inf])
            np.copyto(pool.scores, -np.inf, where=~np.take_along_axis(allowed, pool.items, 1))
        return pool

    @torch.no_grad()
    def score(self, past: Past, items: np.ndarray) -> np.ndarray:
        """For one block: the scores of `items` [requests, n], whether or not they could be offered."""
        scores = self.model.score(past, items, self.eligible(past))
        self._require_finite(scores)
        return scores

    @torch.no_grad()
    def scores(self, past: Past, allowed: np.ndarray) -> Tensor:
        """For one block: whole rows of scores, with minus infinity for whatever is not allowed."""
        scores = self.model.score_all(past, torch.from_numpy(self.eligible(past))).cpu()
        self._require_finite(scores.numpy())
        np.copyto(scores.numpy(), -np.inf, where=~allowed)
        return scores

    def top(self, past: Past, k: int, only: np.ndarray | None = None, exclude: np.ndarray | None = None) -> Lists:
        """The best k for each request. `only` and `exclude` hold item codes."""
        lists = Lists(np.empty((len(past), k), dtype=np.int64), np.empty((len(past), k), dtype=np.float32))
        for rows in self.blocks(past):
            block = past if len(rows) == len(past) else past.take(rows)
            best = best_of(self.retrieve(block, k, self.candidates(block, only, exclude)), k)
            lists.items[rows], lists.scores[rows] = best.items, best.scores
        return lists

    def _require_finite(self, scores: np.ndarray) -> None:
        # A sum is much quicker than a look at every score, but it may overflow.
        if not math.isfinite(torch.from_numpy(scores).sum()) and not np.isfinite(scores).all():
            raise EnsueError(f"{self.model.name} gave scores that are NaN or infinite. Try a lower learning_rate.")


def best_of(pool: Candidates, k: int) -> Lists:
    lists = top_k(torch.from_numpy(pool.scores), k)
    return Lists(pool.codes_at(lists.items), lists.scores)


def top_k(scores: Tensor, k: int) -> Lists:
    """The k highest finite scores of each row. Equal scores go by code, so a list never depends on its batch."""
    items = best_columns(scores, k)
    values = np.take_along_axis(scores.numpy(), items, 1)
    values[items < 0] = -np.inf
    return Lists(items, values)
