"""`embedding_bag` for a sparse table."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ensue.nn import kernels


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
