"""Candidates' vectors, kept until their histories change."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ensue.core.arrays import scramble
from ensue.core.events import Events
from ensue.core.past import Past

_SWEEP_ROWS = 128
_ENCODED_AT_ONCE = 4096
_NEVER = np.uint64(1)  # the stamp of a vector that was never made; an empty history's is 0


def stamps_of(past: Past, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """A 64-bit digest of what each item's history holds at the cutoff of its row, without reading it.

    A length would not do: a live event may arrive late, and one model may be asked about several timelines.
    """
    stamps = np.zeros(len(items), dtype=np.uint64)
    for layer in past.timeline.layers:
        starts, ends = layer.by_item.rows_before(items, layer.horizon(past.cutoff)[rows])
        sums = _running_digests(layer)
        stamps += sums[ends] - sums[starts]
    return stamps


def _running_digests(events: Events) -> np.ndarray:
    def build() -> np.ndarray:
        digests = scramble(
            scramble(events.time) ^ (events.user.astype(np.int64) << 32 | events.sequence).view(np.uint64)
        )
        return np.append(np.uint64(0), np.cumsum(digests[events.by_item.positions]))

    return events.derived(("running digests", events.side), build)


class Gallery:
    """The latest vector of every candidate of one side. Requests in time order encode each history once."""

    def __init__(self, encode: Callable[[Past], Tensor], width: int, device: torch.device) -> None:
        self.encode = encode
        self.vectors, self.stamps = torch.empty(0, width, device=device), np.empty(0, dtype=np.uint64)

    def products(self, past: Past, asking: Tensor) -> Tensor:
        """[requests, items]: each asker's product with every candidate as they stood at the request's cutoff."""
        if (missing := past.n_items - len(self.stamps)) > 0:
            self.vectors = torch.cat([self.vectors, self.vectors.new_zeros(missing, self.vectors.shape[1])])
            self.stamps = np.append(self.stamps, np.full(missing, _NEVER))
        order = np.argsort(past.cutoff, kind="stable")
        scores = asking.new_empty(len(past), past.n_items)
        for start in range(0, len(past), _SWEEP_ROWS):
            rows = order[start : start + _SWEEP_ROWS]
            scores[rows] = self._sweep(past.take(rows), asking[rows])
        return scores

    def _sweep(self, past: Past, asking: Tensor) -> Tensor:
        """One product for everyone at the first cutoff, corrected for those who gain a match before the last."""
        stamps = stamps_of(past, np.zeros(past.n_items, dtype=np.int64), np.arange(past.n_items))
        stale = np.flatnonzero(stamps != self.stamps[: past.n_items])
        self.vectors[stale], self.stamps[stale] = self._encoded(past, np.zeros_like(stale), stale), stamps[stale]
        scores = asking @ self.vectors[: past.n_items].T

        between = [layer.item[slice(*layer.horizon(past.cutoff[[0, -1]]))] for layer in past.timeline.layers]
        moving = np.unique(np.concatenate(between)).astype(np.int64)
        if len(moving):
            counts = past.activity(np.broadcast_to(moving, (len(past), len(moving)))).count().T
            changed = np.diff(counts, axis=1, prepend=-1) > 0
            people, rows = np.nonzero(changed)
            vectors = self.vectors[moving[people]]
            later = np.flatnonzero(rows)
            vectors[later] = self._encoded(past, rows[later], moving[people[later]])
            state = changed.cumsum().reshape(changed.shape).T - 1
            scores[:, moving] = (asking @ vectors.T).gather(1, torch.as_tensor(state, device=asking.device))
            self.vectors[moving] = vectors[state[-1]]
            self.stamps[moving] = stamps_of(past, np.full(len(moving), len(past) - 1), moving)
        return scores

    def _encoded(self, past: Past, rows: np.ndarray, items: np.ndarray) -> Tensor:
        parts = (slice(start, start + _ENCODED_AT_ONCE) for start in range(0, len(items), _ENCODED_AT_ONCE))
        return torch.cat([self.vectors[:0], *(self.encode(past.mirror(rows[part], items[part])) for part in parts)])
