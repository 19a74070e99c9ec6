"""Weighted sums of a table's rows: `embedding_bag`, for the tables of item pairs."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ensue.nn import kernels

SETS = 3  # of weights, which one reading of a dense table serves
_PANEL = 32


def sparse_bags(table: sparse.csr_array, offsets: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> Tensor:
    """[bags, columns]: for bag b, the weighted sum of the table's `rows[offsets[b]:offsets[b + 1]]`."""
    sums = torch.zeros(len(offsets) - 1, table.shape[1])
    if not kernels.available(sums):
        bags = sparse.csr_array((weights, rows, offsets), (len(sums), table.shape[0]))
        return torch.from_numpy((bags @ table).toarray()).float()
    arrays = table.indptr, table.indices, table.data, offsets, rows, weights
    kinds = np.int32, np.int32, np.float32, np.int64, np.int64, np.float32
    tensors = [torch.from_numpy(np.ascontiguousarray(*pair)) for pair in zip(arrays, kinds, strict=True)]
    kernels.call("sparse_bags", *tensors, *sums.shape, sums)
    return sums


def as_panels(table: sparse.csr_array) -> Tensor:
    """A dense copy for `panel_bags`: [panels, rows, _PANEL]."""
    panels = torch.zeros(-(-table.shape[1] // _PANEL), table.shape[0], _PANEL)
    cells = table.tocoo()
    panels.numpy()[cells.col // _PANEL, cells.row, cells.col % _PANEL] = cells.data
    return panels


def panel_bags(panels: Tensor, offsets: np.ndarray, rows: np.ndarray, weights: list[np.ndarray]) -> list[Tensor]:
    """`sparse_bags` for up to SETS sets of weights at once. Columns beyond the table's are 0. It needs the kernels."""
    sets = np.zeros((len(rows), SETS), dtype=np.float32)
    for number, each in enumerate(weights):
        sets[:, number] = each
    sums = torch.empty(SETS, len(offsets) - 1, len(panels) * _PANEL)
    bags = (torch.from_numpy(np.ascontiguousarray(each, dtype=np.int64)) for each in (offsets, rows))
    kernels.call("panel_bags", panels, *panels.shape[:2], *bags, torch.from_numpy(sets), len(offsets) - 1, sums)
    return list(sums[: len(weights)])
