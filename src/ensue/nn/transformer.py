"""A pre-norm causal transformer over packed sequences."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from ensue.nn import kernels
from ensue.nn.attention import GAP_BUCKETS, Packing, causal_attention, last_attention
from ensue.nn.dropout import Dropout

_KERNEL_MULTIPLE = 16


class Block(nn.Module):
    def __init__(
        self, dim: int, heads: int, hidden: int, dropout: float, gated: bool, distances: int, gaps: bool
    ) -> None:
        super().__init__()
        self.heads, self.gated = heads, gated
        self.attention_norm, self.feed_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.qkv, self.mix = nn.Linear(dim, 3 * dim, bias=False), nn.Linear(dim, dim, bias=False)
        self.widen, self.narrow = nn.Linear(dim, hidden, bias=False), nn.Linear(hidden, dim, bias=False)
        self.attention_gate = nn.Linear(dim, dim, bias=False) if gated else None
        self.feed_gate = nn.Linear(dim, hidden, bias=False) if gated else None
        self.dropout = Dropout(dropout)
        self.distance_bias = self.gap_bias = None
        if distances:
            # Heads start with different reaches, from a steep preference for recent events to almost none.
            slopes = torch.linspace(1.5, 0.5, heads)[:, None]
            self.distance_bias = nn.Parameter(-slopes * torch.arange(distances, 0, -1).log())
        if gaps:
            self.gap_bias = nn.Parameter(torch.zeros(heads, GAP_BUCKETS))

    def forward(self, x: Tensor, packing: Packing, last_only: bool) -> Tensor:
        normed = _for_products(self.attention_norm(x))
        attend = last_attention if last_only else causal_attention
        mixed = attend(self.qkv(normed), packing, self.heads, self.distance_bias, self.gap_bias)
        if last_only:
            x, normed = x[packing.last_rows], normed[packing.last_rows]
        if self.attention_gate:
            mixed = mixed * self.attention_gate(normed).sigmoid()
        x = x + self.dropout(self.mix(mixed))
        normed = _for_products(self.feed_norm(x))
        wide = self.widen(normed)
        wide = wide * nn.functional.silu(self.feed_gate(normed)) if self.feed_gate else wide.relu()
        return x + self.dropout(self.narrow(wide))

    def packed(self) -> list[Tensor]:
        """The weights in the order in which the compiled kernel reads them."""
        norms = [each for norm in (self.attention_norm, self.feed_norm) for each in (norm.weight, norm.bias)]
        layers = self.qkv, self.mix, self.widen, self.narrow, self.attention_gate, self.feed_gate
        biases = [each for each in (self.distance_bias, self.gap_bias) if each is not None]
        return [*norms, *(layer.weight.T for layer in layers if layer is not None), *biases]


def _for_products(x: Tensor) -> Tensor:
    """Cast once, where autocast would cast for each layer that reads x."""
    return x.to(torch.get_autocast_dtype(x.device.type)) if torch.is_autocast_enabled(x.device.type) else x


class Transformer(nn.Module):
    """`distances` > 0 adds an attention bias by distance up to that length, and `gaps` one by time gap."""

    def __init__(
        self, dim: int, layers: int, heads: int, hidden: int, dropout: float, gated: bool, distances: int, gaps: bool
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(dim, heads, hidden, dropout, gated, distances, gaps) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)
        self._sizes = layers, dim, heads, hidden, gated, distances, gaps
        self.suits_kernel = dim % _KERNEL_MULTIPLE == 0 and hidden % _KERNEL_MULTIPLE == 0
        self._packed: Tensor | None = None

    def train(self, mode: bool = True) -> Self:
        self._packed = None  # the weights change between modes
        return super().train(mode)

    def forward(self, x: Tensor, packing: Packing, last_only: bool = False) -> Tensor:
        """[tokens, dim] to the same, or to the last token of each sequence alone."""
        is_scoring = last_only and not self.training and not torch.is_grad_enabled()
        if is_scoring and self.suits_kernel and x.dtype == torch.float32 and kernels.available(x):
            return self._compiled_last_states(x, packing)
        for number, block in enumerate(self.blocks, start=1):
            x = block(x, packing, last_only and number == len(self.blocks))
        return self.norm(x)

    def kernel_arguments(self) -> tuple[Any, ...]:
        """The weights and the sizes, as the kernels of transformer.c take them."""
        if self._packed is None:
            weights = [each for block in self.blocks for each in block.packed()]  # type: ignore[operator]
            self._packed = torch.cat([each.detach().flatten() for each in (*weights, self.norm.weight, self.norm.bias)])
        return self._packed, *self._sizes

    def _compiled_last_states(self, x: Tensor, packing: Packing) -> Tensor:
        if 0 < self._sizes[5] < packing.longest:
            raise ValueError("a sequence is longer than the table of distances")
        states = x.new_empty(len(packing.offsets) - 1, x.shape[1])
        sequences = packing.offsets, len(states), packing.asked, packing.happened
        kernels.call("last_states", x.contiguous(), *sequences, *self.kernel_arguments(), states)
        return states
