"""LightGCN (He et al., SIGIR 2020).

Ours: a request's user is propagated from its visible history, which for the fitted history gives the fitted vector.
"""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from ensue.models import (
    Events,
    IdTable,
    Pairs,
    PairwiseLearner,
    PairwiseSettings,
    Past,
    Task,
    by_code,
    history_matrix,
    user_item_matrix,
)


class LightGCNSettings(PairwiseSettings):
    layers: int = Field(2, ge=1, le=16)
    weight_decay: float = Field(0.001, ge=0)
    learning_rate: float = Field(0.05, gt=0)


class _Graph:
    """The symmetrically normalised adjacency matrix, over the users' table rows and then the items'."""

    def __init__(self, events: Events, user_rows: int, item_rows: int, device: torch.device) -> None:
        pairs = user_item_matrix(events).tocoo()
        cells = pairs.row + 1, pairs.col + 1 + user_rows
        edges = sparse.csr_array((pairs.data, cells), (user_rows + item_rows,) * 2)
        edges = edges + edges.T
        degrees = np.diff(edges.indptr)
        scales = np.maximum(degrees, 1).astype(np.float32) ** -0.5
        self.scales = torch.from_numpy(scales).to(device)
        self.weights = torch.from_numpy(np.repeat(scales, degrees) * scales[edges.indices]).to(device)
        self.columns = torch.from_numpy(edges.indices).to(device)
        self.starts = torch.from_numpy(edges.indptr[:-1]).to(self.columns)

    def summed(self, states: Tensor, layers: int) -> Tensor:
        """The sum of the states after 0 to `layers` hops."""
        total = states
        for _ in range(layers):
            states = embedding_bag(self.columns, states, self.starts, mode="sum", per_sample_weights=self.weights)
            total = total + states
        return total


class _Propagate(torch.autograd.Function):
    """The propagation is linear and symmetric, so it is its own backward pass."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, graph: _Graph, layers: int) -> Tensor:
        ctx.graph = graph
        ctx.layers = layers
        return graph.summed(table.detach(), layers) / (layers + 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.graph.summed(gradient.contiguous(), ctx.layers) / (ctx.layers + 1), None, None


class LightGCN(PairwiseLearner):
    name = "lightgcn"
    settings_type = LightGCNSettings
    steps_per_epoch = 16
    vectors_per_id = 3

    def __init__(self, settings: LightGCNSettings, task: Task) -> None:
        super().__init__(settings, task)
        # `refresh` fills these two: the items' final vectors, and what an item adds to its users' over all hops.
        self.outputs = IdTable("item", task.n_items, settings.dim, std=0).requires_grad_(False)
        self.messages = IdTable("item", task.n_items, settings.dim, std=0).requires_grad_(False)
        self.users = IdTable("user", task.n_users, settings.dim, std=0.1)
        self.items = IdTable("item", task.n_items, settings.dim, std=0.1)

    def pair_vectors(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        table = torch.cat([self.users.weight, self.items.weight])
        vectors = _Propagate.apply(table, self._graph(pairs.past.timeline.base), self.settings.layers)
        users = self.tensor(pairs.past.user)
        squares = self.squares(self.users, users) + self.squares(self.items, pairs.items)
        return vectors.index_select(0, self.users.rows(users)), vectors[self.users.num_embeddings :], squares

    def refresh(self, events: Events) -> None:
        layers = self.settings.layers
        first_item = self.users.num_embeddings
        self.users.weight.data[0] = self.users.weight.data[1:].mean(0)  # for unknown users
        self.items.weight.data[0] = 0
        table = torch.cat([self.users.weight.data, self.items.weight.data])
        graph = self._graph(events)
        self.outputs.weight.data = graph.summed(table, layers)[first_item:] / (layers + 1)
        self.messages.weight.data = (graph.summed(table, layers - 1) * graph.scales[:, None])[first_item:].clone()

    def score_all(self, past: Past) -> Tensor:
        history = history_matrix(past, self.task.n_items)
        rows = self.tensor(history.indices) + 1
        received = embedding_bag(rows, self.messages.weight, self.tensor(history.indptr[:-1]), mode="sum")
        degrees = self.tensor(np.diff(history.indptr)).clamp(min=1)
        users = self.users(self.tensor(past.user)) + received / degrees[:, None].sqrt()
        return by_code(users / (self.settings.layers + 1) @ self.outputs.weight.T, past.n_items)

    def _graph(self, events: Events) -> _Graph:
        shape = self.users.num_embeddings, self.items.num_embeddings, self.device
        return events.derived(("lightgcn", events.side, shape), lambda: _Graph(events, *shape))
