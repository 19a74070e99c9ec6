"""Scores of queries against every item's vector.

One query's time goes on reading the table, so on a large catalogue it scans a copy in bytes first.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.candidates import Candidates
from ensue.data.filters import Filter
from ensue.nn import kernels
from ensue.nn.select import best_columns
from ensue.nn.tables import by_code

_GROUP = 64  # rows that the kernel reads side by side
_FEWEST_ROWS = 50_000
_RESCORED = 512


class VectorIndex:
    def __init__(self, vectors: Tensor, bias: Tensor) -> None:
        """Row `code + 1` is that item's. Row 0 stands for every other code."""
        self.vectors, self.bias = vectors, bias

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
        return queries.shape[0] != 1 or self.vectors.shape[0] <= _FEWEST_ROWS or not kernels.available(self.vectors)

    def search(self, queries: Tensor, n: int, allowed: Filter) -> Candidates:
        """A pool that holds the best `n` allowed items with exact scores. It may hold any others too."""
        return Candidates(self.all_scores(queries, n, allowed))

    def all_scores(self, queries: Tensor, n: int, allowed: Filter) -> np.ndarray:
        """Whole rows. After a scan, they are exact for the best `n` allowed items and more, and close for the rest."""
        n_items = len(allowed.shared)
        if self.is_exact(queries):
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
