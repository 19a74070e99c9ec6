"""The best few scores of each row."""

import numpy as np
import torch
from torch import Tensor

from ensue.nn import kernels


def best_columns(scores: Tensor, k: int, allowed: np.ndarray | None = None) -> np.ndarray:
    """[rows, k], best first, and -1 once the allowed scores above minus infinity run out.

    Equal scores go by column, so a row's result never depends on its batch.
    """
    return _select(scores, k, allowed, None)


def best_columns_and_log_sums(scores: Tensor, k: int, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the log-sum-exp of each row's allowed scores; 0 if it has none."""
    log_sums = torch.empty(len(scores), dtype=torch.float32)
    return _select(scores, k, allowed, log_sums), log_sums.numpy()


def _select(scores: Tensor, k: int, allowed: np.ndarray | None, log_sums: Tensor | None) -> np.ndarray:
    columns = np.full((len(scores), k), -1, dtype=np.int64)
    mask = None if allowed is None else torch.from_numpy(np.ascontiguousarray(allowed))
    if kernels.available(scores) and scores.dtype == torch.float32 and scores.stride(1) == 1:
        kernels.call(
            "select_best", scores, scores.stride(0), mask, *scores.shape, k, torch.from_numpy(columns), log_sums
        )
        return columns
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf)
    if log_sums is not None:
        log_sums.copy_(scores.logsumexp(1).nan_to_num(neginf=0))
    width = min(k, scores.shape[1])
    for row, least in enumerate(scores.topk(width).values[:, -1].numpy()):
        values = scores[row].numpy()
        contenders = np.flatnonzero((values >= least) & (values > -np.inf))
        best = contenders[np.argsort(-values[contenders], kind="stable")[:width]]
        columns[row, : len(best)] = best
    return columns
