"""What the models that count pairs of items share: one sparse table, and sums of its rows."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from ensue.data.arrays import offsets_of, pack, spans, unpack
from ensue.data.candidates import Candidates
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.data.task import Task
from ensue.models.base import Model
from ensue.nn import kernels
from ensue.nn.bags import as_panels, panel_bags, sparse_bags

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

    def spread(self, history: Histories, weights: list[np.ndarray], n_items: int) -> list[Tensor]:
        """For each set of weights, [histories, n_items]: the weighted sum of the rows of each history's items."""
        size = self.size
        if size <= _DENSE_ITEMS and len(self.columns) > _DENSE_SHARE * size * size and kernels.available(self.counts):
            panels = self.memo("panels", lambda: as_panels(self.evidence))
            sums = panel_bags(panels, history.offsets, history.items, weights)
        else:
            sums = [self._sparse_sums(history, each) for each in weights]
        spare = n_items - sums[0].shape[1]
        return [nn.functional.pad(each, (0, spare)) if spare > 0 else each[:, :n_items] for each in sums]

    def _sparse_sums(self, history: Histories, weights: np.ndarray) -> Tensor:
        history, weights = history.where(weights != 0), weights[weights != 0]
        return sparse_bags(self.evidence, history.offsets, history.items, weights)

    def gather(self, history: Histories, weights: list[np.ndarray], n_items: int) -> list[Candidates]:
        """As `spread`, but only for the items that the rows name, so the cost does not grow with the catalogue."""
        table = self.evidence
        lengths = table.indptr[history.items + 1] - table.indptr[history.items]
        entries = spans(table.indptr[history.items], lengths)
        keys = pack(np.repeat(history.rows, lengths), table.indices[entries])
        keys, key_of_entry = np.unique(keys, return_inverse=True)
        rows, named = unpack(keys)
        counts = np.bincount(rows, minlength=len(history.lengths))
        cells = rows, np.arange(len(keys)) - offsets_of(counts)[rows]
        items = np.full((len(counts), counts.max(initial=1)), n_items - 1)
        items[cells] = named
        pools = [Candidates(np.full(items.shape, -np.inf, dtype=np.float32), items) for _ in weights]
        for pool, each in zip(pools, weights, strict=True):
            pool.scores[cells] = np.bincount(key_of_entry, np.repeat(each, lengths) * table.data[entries], len(keys))
        return pools

    def sums(self, history: Histories, weights: list[np.ndarray], n_items: int, whole_rows: bool) -> list[Candidates]:
        if whole_rows:
            return [Candidates(each.numpy()) for each in self.spread(history, weights, n_items)]
        return self.gather(history, weights, n_items)

    def mean_over(self, history: Histories, items: np.ndarray, n_items: int) -> np.ndarray:
        """For `items` [histories, n]: their mean evidence from each history's counted events."""
        history = history.where(self.is_counted(history))
        (sums,) = self.sums(history, [even_weights(history)], n_items, whole_rows=n_items <= WHOLE_ROW_ITEMS)
        return sums.at(items)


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
