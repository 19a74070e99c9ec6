"""What the models that count pairs of items share: one sparse table, and sums of its rows."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ensue.data.arrays import offsets_of, pack, spans
from ensue.data.candidates import Candidates
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.data.task import Task
from ensue.models.base import Model
from ensue.nn import kernels
from ensue.nn.bags import Bags, as_panels, panel_bags, sparse_bags, sparse_pools

WHOLE_ROW_ITEMS = 50_000  # up to here, a row for the whole catalogue is quicker than sorting out the items with a score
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

    def sums(self, bags: Bags, n_items: int, whole_rows: bool) -> list[Candidates]:
        """For each set of weights, the weighted sum of the rows of each bag's items.

        Without `whole_rows`, only for the items that those rows name, so the cost does not grow with the catalogue.
        """
        if not whole_rows:
            items, sums = sparse_pools(self.evidence, bags, n_items - 1)
            return [Candidates(each, items) for each in sums]
        panels = self.memo("panels", self._panels) if kernels.enabled() else None
        sums = sparse_bags(self.evidence, bags) if panels is None else panel_bags(panels, bags)
        if n_items > sums.shape[2]:
            sums = np.pad(sums, ((0, 0), (0, 0), (0, n_items - sums.shape[2])))
        return [Candidates(each) for each in sums[:, :, :n_items]]

    def _panels(self) -> np.ndarray | None:
        is_dense = self.size <= _DENSE_ITEMS and len(self.columns) > _DENSE_SHARE * self.size**2
        return as_panels(self.evidence) if is_dense else None

    def mean_over(self, history: Histories, items: np.ndarray, n_items: int) -> np.ndarray:
        """For `items` [histories, n]: their mean evidence from each history's counted events."""
        history = history.where(self.is_counted(history))
        (sums,) = self.sums(bags_of(history, even_weights(history)), n_items, whole_rows=n_items <= WHOLE_ROW_ITEMS)
        return sums.at(items)


def bags_of(history: Histories, *weights: np.ndarray) -> Bags:
    return Bags(history.offsets, history.items, np.stack(weights, axis=1, dtype=np.float32))


def even_weights(history: Histories, counted: np.ndarray | None = None) -> np.ndarray:
    """Weights that make a sum the mean of each history's events, or of those that `counted` marks."""
    if counted is None:
        return 1 / history.lengths[history.rows].astype(np.float32)
    return (counted / np.bincount(history.rows, counted).clip(min=1)[history.rows]).astype(np.float32)


def strongest(blocks: Iterable[sparse.csr_array], count: int) -> sparse.csr_array:
    """Blocks of rows as one table, with only the `count` largest values of each row. Values must be positive."""
    return sparse.vstack([_cut(block, count) for block in blocks], format="csr")


def summed_strongest(
    events: Events, blocks_of: Callable[[Events], Iterable[sparse.csr_array]], count: int
) -> sparse.csr_array:
    """`strongest` of a table that adds up over users. Over partitions, rows are cut after each sum."""
    return events.over_users(lambda part: strongest(blocks_of(part), count), lambda a, b: _cut(a + b, count))


def _cut(table: sparse.csr_array, count: int) -> sparse.csr_array:
    lengths = np.diff(table.indptr)
    if lengths.max(initial=0) <= count:
        return table
    kept = np.ones(table.nnz, dtype=bool)
    long = np.flatnonzero(lengths > count)
    places = spans(table.indptr[long], lengths[long])
    rows = np.repeat(long.astype(np.int64), lengths[long])
    # Positive floats sort as their bits do.
    order = np.argsort(pack(rows, -table.data[places].view(np.int32)), kind="stable")
    kept[places[order[spans(offsets_of(lengths[long])[:-1] + count, lengths[long] - count)]]] = False
    offsets = offsets_of(np.minimum(lengths, count)).astype(np.int32)
    return sparse.csr_array((table.data[kept], table.indices[kept], offsets), table.shape)
