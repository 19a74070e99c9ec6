"""Softmax cross-entropy in cache-sized blocks of rows. The whole logit matrix never exists."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ensue.nn import kernels

_MASKED = -1e30
_CPU_CELLS, _GPU_CELLS = 1 << 21, 1 << 27


@dataclass(frozen=True)
class Masks:
    """Row r leaves out `columns[starts[r]:ends[r]]`. Rows may share a range, and negative entries mean nothing."""

    columns: Tensor
    starts: Tensor
    ends: Tensor


def softmax_loss(queries: Tensor, table: Tensor, targets: Tensor, bias: Tensor | None = None) -> Tensor:
    """The mean cross-entropy of `queries @ table.T + bias`, where each query's target is a row of `table`."""
    bias = table.new_zeros(len(table)) if bias is None else bias
    own = (queries * nn.functional.embedding(targets, table)).sum() + bias[targets].sum()
    return (log_partition(queries, table, bias, table.new_ones(len(queries))) - own) / len(queries)


def log_partition(
    queries: Tensor,
    table: Tensor,
    bias: Tensor,
    weights: Tensor,
    extra: Tensor | None = None,
    masks: Masks | None = None,
) -> Tensor:
    """The sum over rows of `weights` times the log-sum-exp of `queries @ table.T + bias` and one `extra` logit.

    The gradients are worked out in the same pass, so this is for training only.
    """
    extra = torch.full_like(weights, _MASKED) if extra is None else extra.to(weights.dtype)
    return _LogPartition.apply(queries, table, bias.contiguous(), extra.contiguous(), weights.contiguous(), masks)


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, table: Tensor, bias: Tensor, extra: Tensor, weights: Tensor, masks: Masks | None
    ) -> Tensor:
        device = queries.device.type
        working = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else table.dtype
        inputs, items = queries.to(working), table.to(working)
        items_t, inputs_t = items.T.contiguous(), inputs.T.contiguous()
        size = max(256, (_CPU_CELLS if queries.is_cpu else _GPU_CELLS) // len(table) // 128 * 128)
        by_query, by_item, log_sums = (
            torch.empty_like(inputs),
            table.new_zeros(items_t.shape),
            torch.empty_like(weights),
        )
        by_bias = bias.new_zeros(torch.get_num_threads(), len(bias))
        buffer = inputs.new_empty(min(size, len(inputs)), len(table))
        for start in range(0, len(inputs), size):
            rows = slice(start, start + size)
            logits = torch.mm(inputs[rows], items_t, out=buffer[: len(inputs[rows])])
            block_masks = masks and Masks(masks.columns, masks.starts[rows], masks.ends[rows])
            _to_weighted_softmax(logits, bias, weights[rows], extra[rows], block_masks, log_sums[rows], by_bias)
            torch.mm(logits, items, out=by_query[rows])
            by_item += inputs_t[:, rows].contiguous() @ logits
        ctx.save_for_backward(by_query.to(queries.dtype), by_item.T, by_bias.sum(0), weights * (extra - log_sums).exp())
        return (weights * log_sums).sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(saved * gradients[0] for saved in ctx.saved_tensors), None, None


def _to_weighted_softmax(
    logits: Tensor, bias: Tensor, weights: Tensor, extra: Tensor, masks: Masks | None, log_sums: Tensor, by_bias: Tensor
) -> None:
    """In place. Also fills `log_sums`, and adds the column sums to some row of `by_bias`."""
    if kernels.available(logits) and bias.dtype == weights.dtype == torch.float32:
        spans = (masks.columns, masks.starts, masks.ends) if masks else (None, None, None)
        half = logits.dtype == torch.bfloat16
        kernels.call("softmax_rows", logits, half, *logits.shape, bias, weights, extra, *spans, log_sums, by_bias)
        return
    exact = logits.to(bias.dtype).add_(bias)
    if masks:
        lengths = masks.ends - masks.starts
        rows = torch.repeat_interleave(lengths)
        columns = masks.columns[torch.arange(len(rows), device=rows.device) + (masks.ends - lengths.cumsum(0))[rows]]
        exact[rows[columns >= 0], columns[columns >= 0]] = _MASKED
    top = torch.maximum(exact.amax(1), extra)
    total = exact.sub_(top[:, None]).clamp_(min=-60).exp_().sum(1) + (extra - top).exp()
    log_sums.copy_(top + total.log())
    logits.copy_(exact.mul_((weights / total)[:, None]))
    by_bias[0] += exact.sum(0)
