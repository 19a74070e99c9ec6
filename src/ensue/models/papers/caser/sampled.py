"""Scores of a few items for each query."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from ensue.data.events import Index


def sampled_scores(queries: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    """[batch, n]: the product of each query [batch, dim] with its n `rows` of `table`."""
    with torch.autocast(queries.device.type, enabled=False):
        return _SampledScores.apply(queries.to(table.dtype), table, rows)


class _SampledScores(torch.autograd.Function):
    """Both gradients are weighted sums of rows, so the backward pass needs no [batch, n, dim] tensor."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(queries, table, rows)
        return torch.bmm(queries[:, None], embedding(rows, table).transpose(1, 2))[:, 0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, table, rows = (artifact.detach() for artifact in ctx.saved_tensors)
        order, starts = _by_row(rows.flatten(), len(table))
        to_queries = embedding_bag(rows, table, mode="sum", per_sample_weights=grad)
        query_users = order.div(rows.shape[1], rounding_mode="trunc")
        to_table = embedding_bag(query_users, queries, starts, mode="sum", per_sample_weights=grad.take(order))
        return to_queries, to_table, None


def _by_row(rows: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The order that sorts `rows`, and where each row below `size` starts in it."""
    if rows.is_cpu:  # where numpy sorts ten times faster
        index = Index.of(rows.numpy(), size)
        return torch.from_numpy(index.positions).long(), torch.from_numpy(index.offsets[:-1])
    ordered, order = rows.sort(stable=True)
    return order, torch.searchsorted(ordered, torch.arange(size, device=rows.device))
