"""Scores of queries against every item's vector.

One query's time goes on reading the table, so on a large catalogue it scans a copy in bytes first. A server with FAISS
reads only a part of the table.
"""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.arrays import places_in
from ensue.data.candidates import Candidates, union
from ensue.data.filters import Filter
from ensue.nn import kernels
from ensue.nn.select import best_columns
from ensue.nn.tables import by_code
from ensue.retrieval.approximate import TRUSTED, ApproximateIndex

_GROUP = 64  # rows that the kernel reads side by side
_FEWEST_ROWS = 50_000
_RESCORED = 512
_FEWEST_INDEXED = 100_000
_MOST_EFFORT = 12  # beyond it, the scan is quicker
_MOST_UNINDEXED = 0.02  # of the items; they are scored exactly for every request


class VectorIndex:
    def __init__(self, vectors: Tensor, bias: Tensor, approximate: ApproximateIndex | None = None) -> None:
        """Row `code + 1` is that item's. Row 0 stands for every other code."""
        self.vectors = vectors
        self.bias = bias
        self.approximate = approximate and approximate.for_vectors(vectors[1:], bias[1:])

    @property
    def is_large(self) -> bool:
        """Whether an approximate index may pay."""
        return self.vectors.is_cpu and self.vectors.shape[0] > _FEWEST_INDEXED

    def vectors_of(self, codes: Tensor) -> Tensor:
        return nn.functional.embedding(self._rows(codes), self.vectors)

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors and the biases, for the kernels."""
        return self.vectors.contiguous().numpy(), self.bias.contiguous().numpy()

    def scores(self, queries: Tensor, codes: np.ndarray) -> np.ndarray:
        """Exact scores of `codes` [queries, n]."""
        if kernels.available(self.vectors):
            return self._in_kernel(queries, codes, codes.shape[1])
        rows = self._rows(torch.from_numpy(codes).to(queries.device))
        vectors = nn.functional.embedding(rows, self.vectors)
        return torch.baddbmm(self.bias[rows][..., None], vectors, queries[..., None])[..., 0].cpu().numpy()

    def is_exact(self, queries: Tensor) -> bool:
        """Whether `search` scores every item exactly. A batch shares one reading of the table, so it never scans."""
        return queries.shape[0] != 1 or (self.approximate is None and not self._scans)

    @property
    def _scans(self) -> bool:
        return self.vectors.shape[0] > _FEWEST_ROWS and kernels.available(self.vectors)

    def search(self, queries: Tensor, n: int, allowed: Filter) -> Candidates:
        """A pool that holds the best `n` allowed items with exact scores. It may hold any others too."""
        pool = self._approximately(queries, n, allowed) if self.approximate and queries.shape[0] == 1 else None
        return pool or Candidates(self.all_scores(queries, n, allowed))

    def best(self, queries: Tensor, pool: Candidates, k: int, allowed: Filter) -> tuple[np.ndarray, np.ndarray]:
        """The best allowed codes of a pool from `search`, and the log-sum-exp of all the allowed items' scores.

        Where the pool is a part of the catalogue, a sample stands for the rest.
        """
        log_sums = np.empty(len(pool.scores), dtype=np.float32)
        codes = pool.codes_at(best_columns(pool.scores, k, pool.mask(allowed), log_sums))
        if pool.items is None or self.approximate is None:
            return codes, log_sums
        sample = self.approximate.sample[None]
        is_left_out = allowed.allows(sample) & (pool.items.take(places_in(pool.items, sample)) != sample)
        rest = (self.scores(queries, sample) + self.approximate.log_weights)[is_left_out]
        return codes, log_sums + np.log1p(np.exp(rest - log_sums).sum())

    def _approximately(self, queries: Tensor, n: int, allowed: Filter) -> Candidates | None:
        """None unless `n` allowed items are among those that the index is trusted to find."""
        assert self.approximate is not None
        n_items = len(allowed.shared)
        unindexed = np.append(self.approximate.changed, np.arange(len(self.vectors) - 1, n_items))
        if len(unindexed) > _MOST_UNINDEXED * n_items:
            return None
        effort = max(1, math.ceil(n / TRUSTED))
        while effort <= _MOST_EFFORT:
            codes = union([self.approximate.search(queries.numpy(), effort), unindexed[None]], n_items)
            pool = Candidates(self.scores(queries, codes), codes)
            trusted = pool.codes_at(best_columns(pool.scores, effort * TRUSTED))
            count = int(np.count_nonzero(allowed.allows(trusted) & (trusted >= 0)))
            if count >= n:
                return pool
            effort = math.ceil(1.5 * effort * n / max(count, 1))
        return None

    def all_scores(self, queries: Tensor, n: int, allowed: Filter) -> np.ndarray:
        """Whole rows. After a scan, they are exact for the best `n` allowed items and more, and close for the rest."""
        n_items = len(allowed.shared)
        if queries.shape[0] != 1 or not self._scans:
            if queries.shape[0] == 1 and kernels.available(self.vectors):
                return self._in_kernel(queries, None, n_items)
            return by_code(torch.addmm(self.bias, queries, self.vectors.T), n_items).cpu().numpy()
        table, scale, bias = self._bytes
        coarse = torch.empty_like(scale)
        kernels.call("coarse_scores", queries[0].float().contiguous(), table, *table.shape[:2], scale, bias, coarse)
        scores = by_code(coarse[None, : len(self.vectors)], n_items).numpy()
        best = best_columns(scores, _RESCORED + 2 * n, allowed.mask)
        codes = best[best >= 0][None]
        scores[0, codes] = self.scores(queries, codes)
        return scores

    def _in_kernel(self, queries: Tensor, codes: np.ndarray | None, n: int) -> np.ndarray:
        vectors, bias = self.arrays
        scores = np.empty((queries.shape[0], n), dtype=np.float32)
        kernels.call("exact_scores", queries.numpy(), *queries.shape, vectors, bias, len(vectors), codes, n, scores)
        return scores

    def _rows(self, codes: Tensor) -> Tensor:
        return (codes + 1) * (codes < len(self.vectors) - 1)

    @cached_property
    def _bytes(self) -> tuple[Tensor, Tensor, Tensor]:
        """The table as [groups, dim, _GROUP] bytes, with each row's scale and bias."""
        tables, scales = [], []
        for rows in self.vectors.split(256 * _GROUP):
            rows = nn.functional.pad(rows, (0, 0, 0, -len(rows) % _GROUP))
            scales.append(rows.abs().amax(1).clamp(min=1e-20) / 127)
            tables.append((rows / scales[-1][:, None]).round().to(torch.int8).unflatten(0, (-1, _GROUP)).mT)
        bias = nn.functional.pad(self.bias, (0, -len(self.bias) % _GROUP)).contiguous()
        return torch.cat(tables).contiguous(), torch.cat(scales), bias
