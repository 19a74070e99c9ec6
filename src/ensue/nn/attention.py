"""Causal attention over packed sequences: no padding is stored or computed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ensue.nn import kernels

GAP_BUCKETS = 64


@dataclass(frozen=True)
class Packing:
    """Sequence s holds the rows `offsets[s]:offsets[s + 1]`. Rows after the last sequence are filler."""

    offsets: Tensor  # int64
    asked: Tensor | None = None  # float64 seconds for each row: when it looks back
    happened: Tensor | None = None  # and when it took place

    @cached_property
    def longest(self) -> int:
        return int(np.diff(self.offsets.cpu().numpy()).max())

    @cached_property
    def last_rows(self) -> Tensor:
        return self.offsets[1:] - 1


def gap_bucket(seconds: Tensor) -> Tensor:
    """Two buckets for each doubling of 1 + |seconds|, which spans a second to a century."""
    return (((1 + seconds.abs()).float().view(torch.int32) >> 22) - 254).clamp(max=GAP_BUCKETS - 1).long()


def gap_buckets(seconds: np.ndarray) -> np.ndarray:
    """`gap_bucket` for an array, which is several times as quick on the few gaps of one request."""
    bits = (1 + np.abs(seconds)).astype(np.float32).view(np.int32)
    return np.minimum((bits >> 22) - 254, GAP_BUCKETS - 1, dtype=np.int64)


def causal_attention(
    qkv: Tensor, packing: Packing, heads: int, distance_bias: Tensor | None = None, gap_bias: Tensor | None = None
) -> Tensor:
    """Queries, keys and values side by side, [rows, 3 dim], to [rows, dim].

    `distance_bias` is [heads, at least the longest sequence], with distance 0 last; `gap_bias` is [heads, GAP_BUCKETS].
    """
    if kernels.available(qkv):
        return _Compiled.apply(qkv, distance_bias, gap_bias, packing, heads)
    return _padded(qkv, packing, heads, distance_bias, gap_bias)


def last_attention(
    qkv: Tensor, packing: Packing, heads: int, distance_bias: Tensor | None = None, gap_bias: Tensor | None = None
) -> Tensor:
    """As `causal_attention`, for the last row of each sequence alone."""
    if qkv.requires_grad or not kernels.available(qkv):
        return causal_attention(qkv, packing, heads, distance_bias, gap_bias)[packing.last_rows]
    out = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
    inputs = _inputs(qkv, packing, heads, distance_bias, gap_bias)
    kernels.call("attention", *inputs, packing.longest, out, None, None, None, None)
    return out[packing.last_rows]


def _inputs(qkv: Tensor, packing: Packing, heads: int, distance: Tensor | None, gap: Tensor | None) -> tuple[Any, ...]:
    if distance is not None and distance.shape[1] < packing.longest:
        raise ValueError("a sequence is longer than the table of distances")
    sequences = packing.offsets, len(packing.offsets) - 1, packing.longest
    biases = distance, 0 if distance is None else distance.shape[1], gap, packing.asked, packing.happened
    return qkv.contiguous(), qkv.dtype == torch.bfloat16, *sequences, heads, qkv.shape[1] // 3 // heads, *biases


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, distance: Tensor | None, gap: Tensor | None, packing: Packing, heads: int
    ) -> Tensor:
        ctx.inputs = _inputs(qkv.detach(), packing, heads, distance, gap)
        ctx.biases, ctx.rows = (distance, gap), int(packing.offsets[-1])
        out = qkv.new_empty(len(qkv), qkv.shape[1] // 3)
        out[ctx.rows :] = 0
        kernels.call("attention", *ctx.inputs, 0, out, None, None, None, None)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        into = torch.empty_like(ctx.inputs[0])
        into[ctx.rows :] = 0
        shares = [None if bias is None else bias.new_zeros(torch.get_num_threads(), *bias.shape) for bias in ctx.biases]
        kernels.call("attention", *ctx.inputs, 0, None, gradients[0].contiguous(), into, *shares)
        return into, *(None if share is None else share.sum(0) for share in shares), None, None


def _padded(qkv: Tensor, packing: Packing, heads: int, distance_bias: Tensor | None, gap_bias: Tensor | None) -> Tensor:
    """Torch's own attention, on groups of sequences whose lengths are within a factor of two."""
    starts, lengths = packing.offsets[:-1], packing.offsets.diff()
    groups = lengths.clamp(min=8).log2().ceil()
    places, results = [], []
    for group in groups.unique():
        members = groups == group
        steps = torch.arange(int(lengths[members].max()), device=qkv.device)
        real = steps < lengths[members, None]
        rows = (starts[members, None] + steps) * real
        query, key, value = nn.functional.embedding(rows, qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        bias = None
        if distance_bias is not None:
            bias = distance_bias[:, -1 - (steps[:, None] - steps).abs()]
        if gap_bias is not None:
            assert packing.asked is not None and packing.happened is not None
            buckets = gap_bucket(packing.asked[rows][:, :, None] - packing.happened[rows][:, None])
            by_gap = nn.functional.embedding(buckets, gap_bias.T).permute(0, 3, 1, 2)
            bias = by_gap if bias is None else bias + by_gap
        if bias is not None:
            bias = bias.masked_fill(steps[:, None] < steps, -torch.inf).to(qkv.dtype)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, bias, is_causal=bias is None)
        places.append(rows[real])
        results.append(mixed.transpose(1, 2)[real].flatten(1))
    return qkv.new_zeros(len(qkv), qkv.shape[1] // 3).index_copy(0, torch.cat(places), torch.cat(results))
