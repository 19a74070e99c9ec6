"""The two kinds of convolution, as matrix products.

A batch of windows is [length * dim, batch], oldest item first. With the batch last, the items from any position on
are one contiguous matrix, and so are the outputs of all filters up to any height.
"""

from typing import Any

import torch
from torch import Tensor, nn


def _uniform(fan_in: Tensor, *shape: int) -> nn.Parameter:
    """Weights within 1 / sqrt(fan_in) of zero, with a fan-in for each index of the first axis."""
    bounds = fan_in.rsqrt().view(-1, *(1 for _ in shape))
    return nn.Parameter((2 * torch.rand(len(fan_in), *shape) - 1) * bounds)


class VerticalFilters(nn.Module):
    """Sums of a window's embeddings, weighted by position: [count * dim, batch]."""

    def __init__(self, length: int, count: int) -> None:
        super().__init__()
        fan_in = torch.full((count,), float(length))
        self.weight, self.bias = _uniform(fan_in, length), _uniform(fan_in, 1)

    def forward(self, windows: Tensor) -> Tensor:
        with torch.autocast(windows.device.type, enabled=False):  # so thin a product is slower in bfloat16
            sums = torch.addmm(self.bias, self.weight, windows.view(self.weight.shape[1], -1))
        return sums.view(-1, windows.shape[1])


class HorizontalFilters(nn.Module):
    """For each height from 1 to `length`, `count` filters' largest responses in a window: [length * count, batch]."""

    def __init__(self, length: int, count: int, dim: int) -> None:
        super().__init__()
        self.length = length
        heights = torch.arange(1, length + 1)
        # Row a of the filters of height h is weight[h (h - 1) / 2 + a].
        self.weight = _uniform(heights.repeat_interleave(heights) * float(dim), count, dim)
        self.bias = _uniform(heights.repeat_interleave(count) * float(dim), 1)

    def forward(self, windows: Tensor) -> Tensor:
        length, (_, count, dim) = self.length, self.weight.shape
        height, row = torch.tril_indices(length, length, device=windows.device)
        filters = self.weight.new_zeros(length * length, count, dim).index_copy(0, height * length + row, self.weight)
        filters = filters.view(length, length, count, dim).transpose(1, 2).reshape(length * count, length * dim)
        kind = windows.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else windows.dtype
        return _SlidingMax.apply(filters.to(dtype), windows.to(dtype), length) + self.bias

    def responses(self, window: Tensor, height: int) -> Tensor:
        """[count, positions]: the filters of one height at each position of one window [length, dim]."""
        first = height * (height - 1) // 2
        filters = self.weight[first : first + height].permute(1, 2, 0)
        return nn.functional.conv1d(window.T, filters, self.bias.view(self.length, -1)[height - 1])


class _SlidingMax(torch.autograd.Function):
    """`filters` is block-triangular, so the filters that still fit at a position are its top left corner."""

    @staticmethod
    def forward(ctx: Any, filters: Tensor, windows: Tensor, length: int) -> Tensor:
        count, dim = len(filters) // length, len(windows) // length
        responses = [filters[: fit * count, : fit * dim] @ windows[-fit * dim :] for fit in range(length, 0, -1)]
        best = responses[0].clone()
        for response in responses[1:]:
            best[: len(response)].clamp_(min=response)
        ctx.save_for_backward(filters, windows, best, *responses)
        return best

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        filters, windows, best, *responses = ctx.saved_tensors
        to_filters, to_windows = torch.zeros_like(filters), torch.zeros_like(windows)
        remaining = grad.clone()
        for response in responses:
            rows = len(response)
            columns = rows * len(windows) // len(filters)
            # Padding and repeated items give equal responses. The first of them takes the gradient.
            share = torch.eq(response, best[:rows], out=torch.empty_like(response)).mul_(remaining[:rows])
            remaining[:rows].sub_(share)
            to_filters[:rows, :columns].addmm_(share, windows[-columns:].T)
            to_windows[-columns:].addmm_(filters[:rows, :columns].T, share)
        return to_filters, to_windows, None
