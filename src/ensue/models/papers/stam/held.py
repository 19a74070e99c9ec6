"""Propagation over the whole graph, with the attention held for a few steps at a time."""

import math
from typing import Any

import torch
from torch import Tensor

from ensue.models.papers.stam.attention import Attention
from ensue.models.papers.stam.graph import Graph
from ensue.models.papers.stam.propagation import Hop, Matrix, edge_weights
from ensue.models.papers.stam.settings import StamSettings


def next_state(settings: StamSettings, state: Tensor, message: Tensor) -> Tensor:
    return message + message * state if settings.aggregator == "central" else message


class HeldGraph:
    """The graph of one epoch of `steps` steps, which fall into near-equal windows of at most `hold`.

    A window's first step computes the attention, and its last passes the gradient of all its steps back through it.
    That happens inside the step's own backward pass, so DistributedDataParallel averages it like any other gradient.
    The last window ends with the epoch, so nothing is carried over or needs saving.
    """

    def __init__(self, graph: Graph, attention: Attention | None, settings: StamSettings, steps: int = 1) -> None:
        self.graph, self.attention, self.settings = graph, attention, settings
        self._learns = attention is not None and settings.train_attention
        windows = math.ceil(steps / settings.hold)
        self._window_ends = {steps * (window + 1) // windows for window in range(windows)}
        self._step = 0
        self._degrees = graph.degrees if settings.symmetric else None

    def layers(self, table: Tensor) -> list[Tensor]:
        """The states [nodes, dim] after 0, 1, ... hops from the embeddings in `table`. Each call is one step."""
        settings, states = self.settings, [table]
        if not settings.hops:
            return states
        if self._step == 0 or (self.attention and self._step in self._window_ends):
            self._open_window(table.detach())
        self._step += 1

        attended = self._attended
        updates_attention = self._learns and self._step in self._window_ends
        if updates_attention:
            assert self.attention is not None
            attended = _Recompute.apply(self.attention, self.graph, attended, table, *self.attention.parameters())
        if settings.mode == "direct":
            assert attended is not None
            return [table, attended]
        weights = edge_weights(self.graph, attended, self._degrees) if updates_attention else self._matrix.weights
        for accumulated in self._accumulated:
            message = Hop.apply(states[-1], weights, self._matrix, accumulated)
            states.append(next_state(settings, states[-1], message))
        return states

    def _open_window(self, table: Tensor) -> None:
        self._attended = self.attention.over(self.graph, table, table) if self.attention else None
        if self.settings.mode == "direct":
            assert self._attended is not None
            self._attended.requires_grad_(self._learns)  # the window's gradients accumulate in its `grad`
        else:
            self._matrix = Matrix(self.graph, edge_weights(self.graph, self._attended, self._degrees).to(table))
            self._accumulated = [torch.zeros_like(table) if self._learns else None for _ in range(self.settings.hops)]


class _Recompute(torch.autograd.Function):
    """Gives the held result of the attention a backward pass to the embeddings and the attention's parameters."""

    @staticmethod
    def forward(ctx: Any, attention: Attention, graph: Graph, held: Tensor, table: Tensor, *_: Tensor) -> Tensor:
        ctx.save_for_backward(table)
        ctx.attention, ctx.graph, ctx.accumulated = attention, graph, held.grad
        return held.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (table,) = ctx.saved_tensors
        total = gradient if ctx.accumulated is None else gradient + ctx.accumulated
        return None, None, None, *ctx.attention.gradients(ctx.graph, table, total)
