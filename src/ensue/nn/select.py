"""The best few scores of each row."""

import numpy as np
import torch
from torch import Tensor

from ensue.nn import kernels


def best_columns(
    scores: np.ndarray | Tensor, k: int, allowed: np.ndarray | None = None, log_sums: np.ndarray | None = None
) -> np.ndarray:
    """[rows, k], best first, and -1 once the allowed scores above minus infinity run out.

    Equal scores go by column, so a row's result never depends on its batch. `log_sums` [rows], in float32, gets the
    log-sum-exp of each row's allowed scores; 0 if it has none.
    """
    scores = np.asarray(scores)
    columns = np.empty((len(scores), k), dtype=np.int64)
    if scores.dtype == np.float32 and scores.strides[1] == 4 and kernels.enabled():
        kernels.call("select_best", scores, scores.strides[0] // 4, allowed, *scores.shape, k, columns, log_sums)
        return columns
    columns[:] = -1
    for row, values in enumerate(scores):
        contenders = np.flatnonzero((values > -np.inf) & (True if allowed is None else allowed[row]))
        if log_sums is not None:
            log_sums[row] = torch.from_numpy(values[contenders]).logsumexp(0).item() if len(contenders) else 0
        if 0 < k < len(contenders):
            contenders = contenders[values[contenders] >= np.partition(values[contenders], -k)[-k]]
        best = contenders[np.argsort(-values[contenders], kind="stable")[:k]]
        columns[row, : len(best)] = best
    return columns
