"""The aggregators that depend on the embeddings. Each works on one block of rows at a time."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ensue.models.papers.stam.graph import Block, Graph
from ensue.models.papers.stam.settings import StamSettings

INITIAL_STD = 0.01


class Attention(nn.Module):
    """Attentive pooling, which is blind to order: an edge's weight is the softmax of neighbour times node."""

    per_row = False  # whether the result is a vector for each row, and not a weight for each edge

    def encode(self, neighbours: Tensor, block: Block) -> Tensor:
        return neighbours

    def forward(self, own: Tensor, neighbours: Tensor, block: Block) -> Tensor:
        """From embeddings [n, dim] and [n, width, dim], the weights of the block's edges, or vectors [n, dim]."""
        encoded = self.encode(neighbours, block)
        if self.per_row:
            return (encoded * block.real[..., None]).sum(1) / block.real.sum(1, keepdim=True)
        logits = (encoded * own[:, None]).sum(2)
        return logits.masked_fill(~block.real, -math.inf).softmax(1)[block.real]

    def places(self, block: Block) -> Tensor:
        """Where a block's result stands in that of the whole graph."""
        return block.rows if self.per_row else block.edges

    @torch.no_grad()
    def over(self, graph: Graph, own: Tensor, table: Tensor) -> Tensor:
        """The result for all rows, whose embeddings are `own` and whose neighbours' are in `table`."""
        result = torch.zeros_like(own) if self.per_row else own.new_zeros(len(graph.columns))
        for block in graph.blocks:
            result[self.places(block)] = self(own[block.rows], F.embedding(block.columns, table), block)
        return result

    def gradients(self, graph: Graph, table: Tensor, gradient: Tensor) -> list[Tensor]:
        """The backward pass of `over(graph, table, table)`, for the table and then for each parameter.

        Each block is computed again and freed, so memory does not grow with the graph.
        """
        table, parameters = table.detach(), list(self.parameters())
        totals = [torch.zeros_like(each) for each in (table, *parameters)]
        for block in graph.blocks:
            inputs = table[block.rows].requires_grad_(), F.embedding(block.columns, table).requires_grad_()
            with torch.enable_grad():
                result = self(*inputs, block)
            own, neighbours, *shared = torch.autograd.grad(
                result, [*inputs, *parameters], gradient[self.places(block)], materialize_grads=True
            )
            totals[0].index_add_(0, block.rows, own).index_add_(0, block.columns.flatten(), neighbours.flatten(0, 1))
            for total, part in zip(totals[1:], shared, strict=True):
                total += part
        return totals


class TemporalAttention(Attention):
    """STAM's aggregator: the neighbours, in time order and with position vectors, first attend to each other."""

    def __init__(self, settings: StamSettings) -> None:
        super().__init__()
        self.settings = settings
        self.per_row = settings.mode == "direct"
        shape = 2 if settings.separate_positions else 1, settings.max_length, settings.dim
        self.positions = nn.Parameter(torch.randn(shape) * INITIAL_STD) if settings.positions else None
        self.project = nn.Linear(settings.dim, 3 * settings.width, bias=False)  # queries, keys and values
        self.feed_forward = nn.Linear(settings.width, settings.dim)
        nn.init.normal_(self.project.weight, std=INITIAL_STD)
        nn.init.xavier_uniform_(self.feed_forward.weight)
        nn.init.zeros_(self.feed_forward.bias)

    def encode(self, neighbours: Tensor, block: Block) -> Tensor:
        """The spatiotemporal neighbour embeddings, [n, width, dim]."""
        settings, inputs = self.settings, neighbours
        if self.positions is not None:
            tables = self.positions[:, : neighbours.shape[1]]
            inputs = inputs + (tables.index_select(0, block.sides) if settings.separate_positions else tables)
        queries, keys, values = (
            part.transpose(1, 2) for part in self.project(inputs).unflatten(2, (3, settings.heads, -1)).unbind(2)
        )
        visible = block.real[:, None, None] if settings.padding == "masked" else None
        scale = (settings.width if settings.scale == "hidden" else settings.max_length) ** -0.5
        heads = F.scaled_dot_product_attention(queries, keys, values, visible, scale=scale)
        joined = heads.transpose(1, 2).flatten(2)
        outputs = self.feed_forward(joined)
        if settings.block == "plain":
            return outputs
        outputs = outputs + inputs
        if settings.width == settings.dim:
            outputs = outputs + joined
        return outputs * outputs.square().sum(2, keepdim=True).clamp_min(1e-12).rsqrt()
