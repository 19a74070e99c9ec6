"""Softmax cross-entropy in cache-sized blocks of rows. The whole logit matrix never exists."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ensue.nn import kernels

_MASKED = -1e30
_CPU_CELLS, _GPU_CELLS = 1 << 20, 1 << 27
_BLOCK, _PANEL, _MODERATE = 64, 32, 40  # the fused kernel's rows and columns at a time, and its largest log-sum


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
    return _LogPartition.apply(
        queries, table, bias.to(weights.dtype).contiguous(), extra.contiguous(), weights.contiguous(), masks
    )


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, table: Tensor, bias: Tensor, extra: Tensor, weights: Tensor, masks: Masks | None
    ) -> Tensor:
        device = queries.device.type
        working = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else table.dtype
        arguments = queries.to(working).contiguous(), table.to(working), bias, weights, extra, masks
        log_sums, *gradients = _in_one_kernel(*arguments) or _in_blocks(*arguments)
        ctx.save_for_backward(*gradients, weights * (extra - log_sums).exp())
        return (weights * log_sums).sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(artifact * gradients[0] for artifact in ctx.saved_tensors), None, None


def _in_one_kernel(
    queries: Tensor, table: Tensor, bias: Tensor, weights: Tensor, extra: Tensor, masks: Masks | None
) -> tuple[Tensor, ...] | None:
    """As `_in_blocks`, or None if no kernel suits or some logit is too large or small to exponentiate as it is."""
    (rows, dim), columns, threads = queries.shape, len(table), torch.get_num_threads()
    kernel = kernels.available(bias) and bias.dtype == torch.float32 and kernels.partition_kernel(queries.dtype)
    if not kernel or dim % _PANEL:
        return None
    spans = (masks.columns, _padded(masks.starts, _BLOCK), _padded(masks.ends, _BLOCK)) if masks else (None,) * 3
    queries, table, bias = _padded(queries, _BLOCK), _padded(table, _PANEL), _padded(bias, _PANEL, _MASKED)
    log_sums, by_query = bias.new_empty(len(queries)), bias.new_zeros(queries.shape)
    by_item, by_bias = bias.new_zeros(threads, *table.shape), bias.new_zeros(threads, len(table))
    inputs = queries, table, len(queries), len(table), dim, bias, _padded(weights, _BLOCK), _padded(extra, _BLOCK)
    kernels.call(kernel, *inputs, *spans, log_sums, by_query, by_item, by_bias)
    if not log_sums.abs().max() < _MODERATE:
        return None
    return log_sums[:rows], by_query[:rows], by_item.sum(0)[:columns], by_bias.sum(0)[:columns]


def _padded(rows: Tensor, multiple: int, value: float = 0) -> Tensor:
    spare = -len(rows) % multiple
    return nn.functional.pad(rows, (0, 0) * (rows.dim() - 1) + (0, spare), value=value) if spare else rows.contiguous()


def _in_blocks(
    queries: Tensor, table: Tensor, bias: Tensor, weights: Tensor, extra: Tensor, masks: Masks | None
) -> tuple[Tensor, ...]:
    """Each row's log-sum-exp, and the gradients of their weighted sum by the queries, the table and the bias."""
    size = max(256, (_CPU_CELLS if queries.is_cpu else _GPU_CELLS) // len(table) // 128 * 128)
    log_sums, by_query, by_item = torch.empty_like(weights), torch.empty_like(queries), bias.new_zeros(table.T.shape)
    by_bias = bias.new_zeros(torch.get_num_threads(), len(bias))
    buffer = queries.new_empty(min(size, len(queries)), len(table))
    for start in range(0, len(queries), size):
        rows = slice(start, start + size)
        logits = torch.mm(queries[rows], table.T, out=buffer[: len(queries[rows])])
        block_masks = masks and Masks(masks.columns, masks.starts[rows], masks.ends[rows])
        _to_weighted_softmax(logits, bias, weights[rows], extra[rows], block_masks, log_sums[rows], by_bias)
        torch.mm(logits, table, out=by_query[rows])
        by_item += queries[rows].T.contiguous() @ logits
    return log_sums, by_query.to(bias.dtype), by_item.T, by_bias.sum(0)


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
