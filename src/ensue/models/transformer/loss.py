"""The softmax's denominator over the items that could have been offered at each label's time."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.events import Events
from ensue.data.task import Task
from ensue.models.transformer.targets import Sample, WindowBatch, is_available
from ensue.nn.softmax import Masks, log_partition

ROW_MULTIPLE = 128  # matrix kernels are built for each shape, so batches come in few shapes
_PERIODS = 32
_LEFT_OUT = -1e9


class Negatives(NamedTuple):
    """The items in the denominator."""

    codes: np.ndarray
    vectors: Tensor
    bias: Tensor


def negative_codes(batch: WindowBatch, task: Task) -> np.ndarray:
    """The shared negatives; without any, the shared row and every fitted item."""
    if batch.sample is None:
        return np.arange(-1, task.n_items)
    return np.pad(batch.sample.items, (0, -len(batch.sample.items) % ROW_MULTIPLE))


def full_partition(
    batch: WindowBatch, task: Task, queries: Tensor, query_of_label: np.ndarray, negatives: Negatives
) -> Tensor:
    """Query q belongs to the token q modulo the number of tokens."""
    tokens = np.arange(len(queries)) % len(batch.tokens)
    weights = np.bincount(query_of_label, batch.weights, len(queries)).astype(np.float32)
    masks = None if task.repeats else (batch.own_items + 1, batch.own_starts[tokens], batch.own_ends[tokens])
    offsets = np.zeros(len(negatives.codes), dtype=np.float32)
    return _partition(batch, queries, tokens, weights, negatives, offsets, None, masks)


def sampled_partition(
    batch: WindowBatch, task: Task, sample: Sample, queries: Tensor, logits: Tensor, negatives: Negatives
) -> Tensor:
    """Each label's own logit, plus an estimate of the rest of the catalogue from the shared negatives."""
    spare = len(negatives.codes) - len(sample.items)
    offsets = np.pad(sample.log_weights, (0, spare), constant_values=_LEFT_OUT)
    starts = batch.label_places if task.repeats else batch.own_starts[batch.token_of_label]
    masks = sample.columns_of(batch.own_items), starts, batch.label_places + 1
    return _partition(batch, queries, batch.token_of_label, batch.weights, negatives, offsets, logits, masks)


def _partition(
    batch: WindowBatch,
    queries: Tensor,
    tokens: np.ndarray,
    weights: np.ndarray,
    negatives: Negatives,
    offsets: np.ndarray,
    own_logits: Tensor | None,
    masks: tuple[np.ndarray, np.ndarray, np.ndarray] | None,
) -> Tensor:
    events, attributes, spare = batch.events, batch.events.item_attributes, -len(queries) % ROW_MULTIPLE

    def tensor(array: np.ndarray, filler: int = 0) -> Tensor:
        return torch.from_numpy(np.pad(array, (0, filler))).to(queries.device)

    codes, table, bias = negatives
    if attributes.listed is not None:  # an item without events was never passed over, so it is no negative
        without_events = (
            (codes < 0) | (codes >= events.n_items) | (events.by_item.degrees.take(codes, mode="clip") == 0)
        )
        offsets = np.where(without_events, np.float32(_LEFT_OUT), offsets)
    if attributes.available_from is not None or attributes.available_until is not None:
        queries, table = _with_periods(events, queries, batch.tokens.request_time[tokens], table, codes)
    spans = None
    if masks is not None:
        columns, starts, ends = (each.astype(np.int64) for each in masks)
        spans = Masks(tensor(columns), tensor(starts, spare), tensor(ends, spare))
    queries = nn.functional.pad(queries, (0, 0, 0, spare))
    extra = None if own_logits is None else nn.functional.pad(own_logits, (0, spare))
    return log_partition(queries, table, bias + tensor(offsets), tensor(weights, spare), extra, spans)


def _with_periods(
    events: Events, queries: Tensor, times: np.ndarray, table: Tensor, codes: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Further dimensions, whose product sinks the logit of an item that is unavailable all through a query's period.

    That keeps the softmax one dense product, where a mask for each pair would not.
    """
    bounds = events.time[np.linspace(0, len(events) - 1, _PERIODS + 1).astype(np.int64)]
    period = np.searchsorted(bounds[1:-1], times)
    closed = ~is_available(events, codes[:, None], bounds[:-1], bounds[1:])
    in_period = nn.functional.one_hot(torch.from_numpy(period), _PERIODS).to(queries)
    return torch.cat([queries, in_period], 1), torch.cat([table, -64 * torch.from_numpy(closed).to(table)], 1)
