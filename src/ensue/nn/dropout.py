"""Dropout that costs one multiplication."""

from functools import lru_cache

import torch
from torch import Tensor, nn


@lru_cache(maxsize=16)
def _pool(rate: float, size: int, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(dtype)


class Dropout(nn.Module):
    """On a CPU, drawing a mask costs far more than applying it, so masks are random slices of a pool drawn once."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if not x.is_cpu:
            return nn.functional.dropout(x, self.rate)
        count = x.numel()
        pool = _pool(self.rate, max(1 << 21, 1 << (count + count // 4).bit_length()), x.dtype)
        start = int(torch.randint(len(pool) - count, ()))
        return x * pool[start : start + count].view(x.shape)
