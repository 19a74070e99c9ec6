"""What the models that count pairs of items share: one sparse table, and sums of its rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ensue.core.arrays import offsets_of, spans
from ensue.core.histories import Histories
from ensue.core.task import Task
from ensue.models.base import Model
from ensue.nn.sparse_bags import sparse_bags

_DENSE_ITEMS = 5000  # up to here, a well-filled table is read from a dense copy
_DENSE_SHARE = 0.15


class ItemPairs(Model):
    offsets: Tensor
    columns: Tensor
    counts: Tensor

    def __init__(self, settings: Any, task: Task) -> None:
        super().__init__(settings, task)
        self.register_buffer("offsets", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("columns", torch.zeros(0, dtype=torch.int32))
        self.register_buffer("counts", torch.zeros(0))

    @property
    def size(self) -> int:
        """The counted items are the codes below this."""
        return len(self.offsets) - 1

    def keep(self, table: sparse.csr_array) -> None:
        self.offsets = torch.from_numpy(table.indptr).long()
        self.columns = torch.from_numpy(table.indices).int()
        self.counts = torch.from_numpy(table.data)

    def strengths(self) -> Tensor:
        """What each stored pair adds to a score."""
        return self.counts

    @property
    def evidence(self) -> sparse.csr_array:
        """[items, items] of `strengths`."""

        def build() -> sparse.csr_array:
            arrays = self.strengths().numpy(), self.columns.numpy(), self.offsets.int().numpy()
            table = sparse.csr_array(arrays, (self.size, self.size))
            table.check_format()  # the arrays may come from a file, and the products trust them
            return table

        return self.memo("evidence", build)

    def is_counted(self, history: Histories) -> np.ndarray:
        return (history.items >= 0) & (history.items < self.size)

    def spread(self, history: Histories, weights: np.ndarray, n_items: int) -> Tensor:
        """[histories, n_items]: the weighted sum of the table's rows for each history's items, all of them counted."""
        size = self.size
        if size <= _DENSE_ITEMS and len(self.columns) > _DENSE_SHARE * size * size:
            dense = self.memo("dense", lambda: torch.from_numpy(self.evidence.toarray()))
            items, offsets, each = map(torch.from_numpy, (history.items, history.offsets[:-1], weights))
            sums = nn.functional.embedding_bag(items, dense, offsets, mode="sum", per_sample_weights=each)
        else:
            sums = sparse_bags(self.evidence, history.offsets, history.items, weights)
        return sums if n_items == size else nn.functional.pad(sums, (0, n_items - size))

    def mean_over(self, history: Histories, items: np.ndarray, n_items: int) -> np.ndarray:
        """For `items` [histories, n]: their mean evidence from each history's counted events."""
        history = history.where(self.is_counted(history))
        weights = 1 / history.lengths[history.rows].astype(np.float32)
        return self.spread(history, weights, n_items).gather(1, torch.from_numpy(items)).numpy()


def strongest(blocks: Iterable[sparse.csr_array], count: int) -> sparse.csr_array:
    """Blocks of rows as one table, with only the `count` largest values of each row. Values must be positive."""
    return sparse.vstack([_cut(block, count) for block in blocks], format="csr")


def _cut(table: sparse.csr_array, count: int) -> sparse.csr_array:
    lengths = np.diff(table.indptr)
    if lengths.max(initial=0) <= count:
        return table
    kept = np.ones(table.nnz, dtype=bool)
    long = np.flatnonzero(lengths > count)
    places = spans(table.indptr[long], lengths[long])
    rows = np.repeat(long.astype(np.int64), lengths[long])
    # Positive floats sort as their bits do.
    order = np.argsort((rows << 32) - table.data[places].view(np.int32), kind="stable")
    kept[places[order[spans(offsets_of(lengths[long])[:-1] + count, lengths[long] - count)]]] = False
    offsets = offsets_of(np.minimum(lengths, count)).astype(np.int32)
    return sparse.csr_array((table.data[kept], table.indices[kept], offsets), table.shape)
