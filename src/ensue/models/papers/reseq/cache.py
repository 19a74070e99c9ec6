"""The embedding cache: candidates' vectors, kept until their histories change."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ensue.data.arrays import pack, scramble
from ensue.data.events import Events
from ensue.data.past import Past

_REQUESTS_AT_ONCE = 128
_ENCODED_AT_ONCE = 4096
_NOT_CACHED = np.uint64(1)  # an empty history's hash is 0


def history_hashes(past: Past, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each item's history at the cutoff of its row, without reading that history.

    A length would not do: a live event may arrive late, and one model may be asked about several timelines.
    """
    hashes = np.zeros(len(items), dtype=np.uint64)
    for layer in past.timeline.layers:
        starts, ends = layer.by_item.rows_before(items, layer.horizon(past.cutoff)[rows])
        sums = _cumulative_hashes(layer)
        hashes += sums[ends] - sums[starts]
    return hashes


def _cumulative_hashes(events: Events) -> np.ndarray:
    def build() -> np.ndarray:
        identities = pack(events.user, events.sequence)
        hashes = scramble(scramble(events.time) ^ identities.view(np.uint64))
        return np.append(np.uint64(0), np.cumsum(hashes[events.by_item.positions]))

    return events.derived(("cumulative hashes", events.side), build)


class EmbeddingCache:
    """The latest vector of every candidate of one side. Requests in time order encode each history once."""

    def __init__(self, encode: Callable[[Past], Tensor], width: int, device: torch.device) -> None:
        self.encode = encode
        self.vectors = torch.empty(0, width, device=device)
        self.hashes = np.empty(0, dtype=np.uint64)

    def products(self, past: Past, asking: Tensor) -> Tensor:
        """[requests, items]: each query user's product with every candidate as they stood at the request's cutoff."""
        self._grow(past.n_items)
        order = np.argsort(past.cutoff, kind="stable")
        scores = asking.new_empty(len(past), past.n_items)
        for start in range(0, len(past), _REQUESTS_AT_ONCE):
            rows = order[start : start + _REQUESTS_AT_ONCE]
            scores[rows] = self._products_in_time_order(past.take(rows), asking[rows])
        return scores

    def _grow(self, size: int) -> None:
        missing = size - len(self.hashes)
        if missing > 0:
            self.vectors = torch.cat([self.vectors, self.vectors.new_zeros(missing, self.vectors.shape[1])])
            self.hashes = np.append(self.hashes, np.full(missing, _NOT_CACHED))

    def _products_in_time_order(self, past: Past, asking: Tensor) -> Tensor:
        """One product for everyone at the first cutoff, corrected for those who gain a match before the last."""
        hashes = history_hashes(past, np.zeros(past.n_items, dtype=np.int64), np.arange(past.n_items))
        stale = np.flatnonzero(hashes != self.hashes[: past.n_items])
        self.vectors[stale] = self._encoded(past, np.zeros_like(stale), stale)
        self.hashes[stale] = hashes[stale]
        scores = asking @ self.vectors[: past.n_items].T

        between = [layer.item[slice(*layer.horizon(past.cutoff[[0, -1]]))] for layer in past.timeline.layers]
        matched = np.unique(np.concatenate(between)).astype(np.int64)
        if len(matched):
            scores[:, matched] = self._changing_products(past, asking, matched)
        return scores

    def _changing_products(self, past: Past, asking: Tensor, items: np.ndarray) -> Tensor:
        """[requests, items] for items whose histories grow between the requests. The cache keeps their last version."""
        lengths = past.activity(np.broadcast_to(items, (len(past), len(items)))).count().T
        new_version = np.diff(lengths, axis=1, prepend=-1) > 0
        columns, rows = np.nonzero(new_version)
        versions = self.vectors[items[columns]]  # right for the first request
        later = np.flatnonzero(rows)
        versions[later] = self._encoded(past, rows[later], items[columns[later]])
        version_seen = new_version.cumsum().reshape(new_version.shape).T - 1  # [requests, items]
        self.vectors[items] = versions[version_seen[-1]]
        self.hashes[items] = history_hashes(past, np.full(len(items), len(past) - 1), items)
        return (asking @ versions.T).gather(1, torch.as_tensor(version_seen, device=asking.device))

    def _encoded(self, past: Past, rows: np.ndarray, items: np.ndarray) -> Tensor:
        parts = [self.vectors[:0]]
        for start in range(0, len(items), _ENCODED_AT_ONCE):
            part = slice(start, start + _ENCODED_AT_ONCE)
            parts.append(self.encode(past.mirror(rows[part], items[part])))
        return torch.cat(parts)
