"""Products with the sparse propagation matrix, and their gradients on its edges alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ensue.models.papers.stam.graph import Graph

_EDGES_AT_ONCE = 2048


def edge_weights(graph: Graph, attention: Tensor | None, column_degrees: Tensor | None) -> Tensor:
    """The matrix's entries from shares that sum to 1 in each row, or equal ones. Degrees make it symmetric."""
    degrees = graph.degrees[graph.rows]
    shares = 1 / degrees if attention is None else attention
    return shares if column_degrees is None else shares * (degrees / column_degrees[graph.columns]).sqrt()


@dataclass(frozen=True, eq=False)
class Matrix:
    graph: Graph
    weights: Tensor  # [edges]

    def __matmul__(self, states: Tensor) -> Tensor:
        # On a CPU a weighted bag of embeddings is over twice as fast as a product with a sparse tensor.
        graph = self.graph
        return F.embedding_bag(graph.columns, states, graph.starts, mode="sum", per_sample_weights=self.weights)

    @cached_property
    def transposed(self) -> "Matrix":
        graph, order = self.graph.transposed
        return Matrix(graph, self.weights.index_select(0, order))


class Hop(torch.autograd.Function):
    """`matrix @ states` on a square graph.

    The backward pass adds the product's gradient to `accumulated` [nodes, dim], if given. The gradient of `weights`,
    the matrix's entries, is formed from that sum, so the edges are visited only in a step that asks for it.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, weights: Tensor, matrix: Matrix, accumulated: Tensor | None) -> Tensor:
        ctx.save_for_backward(states)
        ctx.matrix, ctx.accumulated = matrix, accumulated
        return matrix @ states.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (states,) = ctx.saved_tensors
        total = gradient if ctx.accumulated is None else ctx.accumulated.add_(gradient)
        of_states = ctx.matrix.transposed @ gradient.contiguous()
        of_weights = _edge_products(ctx.matrix.graph, total, states) if ctx.needs_input_grad[1] else None
        return of_states, of_weights, None, None


class PairScores(torch.autograd.Function):
    """The inner product of the two ends of each edge of a square graph, without keeping a vector for each edge."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, pairs: Graph) -> Tensor:
        ctx.save_for_backward(vectors)
        ctx.pairs = pairs
        return _edge_products(pairs, vectors, vectors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        matrix, vectors = Matrix(ctx.pairs, gradient.contiguous()), ctx.saved_tensors[0].detach()
        return matrix @ vectors + matrix.transposed @ vectors, None


def _edge_products(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T` on the graph's edges."""
    pieces = zip(graph.rows.split(_EDGES_AT_ONCE), graph.columns.split(_EDGES_AT_ONCE), strict=True)
    return torch.cat([left.index_select(0, rows).mul_(right.index_select(0, ends)).sum(1) for rows, ends in pieces])
