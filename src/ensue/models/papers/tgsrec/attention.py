"""Attention of one query for each node over its own few rows of a shared table of keys.

No padded [nodes, neighbours, width] tensor is made: products and weighted sums read the table in place.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Links:
    """Node n reads the `lengths[n]` table rows that come next in `columns`, oldest first."""

    lengths: Tensor
    columns: Tensor
    copies: Tensor | None = None  # how many draws each link stands for, if not one

    @cached_property
    def merged(self) -> "Links":
        """The same attention with fewer links: repeated draws of one row become a single link."""
        if not len(self.columns):
            return self
        first = functional.pad((self.columns.diff() | self.rows.diff()) != 0, (1, 1), value=True)
        bounds = first.nonzero().squeeze(1)
        lengths = torch.searchsorted(bounds, self.offsets).diff()
        return Links(lengths, self.columns.index_select(0, bounds[:-1]), bounds.diff())

    @cached_property
    def offsets(self) -> Tensor:
        return functional.pad(self.lengths.cumsum(0), (1, 0))

    @cached_property
    def rows(self) -> Tensor:
        """The node of each link."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.columns))

    @cached_property
    def steps_back(self) -> Tensor:
        """For each link, how many later ones its node has."""
        return self.spread(self.offsets[1:] - 1) - torch.arange(len(self.columns), device=self.columns.device)

    def spread(self, values: Tensor) -> Tensor:
        """Each node's value, once for each of its links."""
        return values.index_select(0, self.rows)

    def products(self, vectors: Tensor, table: Tensor) -> Tensor:
        """[links]: each link's row of `table` times its node's row of `vectors`. Not differentiable."""
        # This is the gradient of `sums` in its weights. The public sparse product forbids repeated columns.
        return torch.ops.aten._embedding_bag_per_sample_weights_backward(
            vectors, table, self.columns, self.offsets[:-1], self.rows, 0
        )

    def sums(self, weights: Tensor, table: Tensor) -> Tensor:
        """[nodes, width]: the weighted sum of each node's rows of `table`."""
        return functional.embedding_bag(
            self.columns, table, self.offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    def softmax(self, logits: Tensor) -> Tensor:
        # Below the clamp, weights would be denormal floats, which a CPU computes with very slowly.
        weights = (logits - self.spread(self._reduce(logits, "max"))).clamp_(min=-60).exp_()
        if self.copies is not None:
            weights *= self.copies
        return weights.div_(self.spread(self._reduce(weights, "sum")))

    def _reduce(self, values: Tensor, how: str) -> Tensor:
        return torch.segment_reduce(values, how, offsets=self.offsets, unsafe=True)


def attend(queries: Tensor, keys: Tensor, links: Links, kept: Tensor | None = None) -> Tensor:
    """[heads, nodes, width]: each node's keys, weighted by the softmax of their products with its query.

    `queries` has that shape too. `kept` [heads, draws] is the dropout mask. A node without links gets zeros.
    """
    if not len(links.columns):
        return queries * 0
    if kept is not None and links.copies is not None:
        kept = torch.stack([torch.segment_reduce(head, "mean", lengths=links.copies, unsafe=True) for head in kept])
    return _Attention.apply(queries.contiguous(), keys.contiguous(), links, kept)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, links: Links, kept: Tensor | None) -> Tensor:
        weights = torch.stack([links.softmax(links.products(head, keys)) for head in queries])
        used = weights if kept is None else weights * kept
        output = torch.stack([links.sums(head, keys) for head in used])
        ctx.links = links
        ctx.save_for_backward(queries, keys, weights, used, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, keys, weights, used, output = ctx.saved_tensors
        links, gradient = ctx.links, gradient.contiguous()
        order = links.columns.int().argsort(stable=True)
        readers = Links(torch.bincount(links.columns, minlength=len(keys)), links.rows.index_select(0, order))
        of_queries, of_keys = [], torch.zeros_like(keys)
        for head, mean in enumerate(torch.linalg.vecdot(gradient, output)):
            of_logits = used[head] * links.products(gradient[head], keys) - weights[head] * links.spread(mean)
            of_queries.append(links.sums(of_logits, keys))
            of_keys += readers.sums(of_logits.index_select(0, order), queries[head])
            of_keys += readers.sums(used[head].index_select(0, order), gradient[head])
        return torch.stack(of_queries), of_keys, None, None
