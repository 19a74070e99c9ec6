"""A pre-norm causal transformer over packed sequences."""

import torch
from torch import Tensor, nn

from ensue.nn.attention import GAP_BUCKETS, Packing, causal_attention, last_attention
from ensue.nn.dropout import Dropout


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

    def forward(self, x: Tensor, packing: Packing, last_only: bool = False) -> Tensor:
        """[tokens, dim] to the same, or to the last token of each sequence alone."""
        for number, block in enumerate(self.blocks, start=1):
            x = block(x, packing, last_only and number == len(self.blocks))
        return self.norm(x)
