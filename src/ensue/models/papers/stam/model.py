"""STAM, after Yang et al., "STAM: A Spatiotemporal Aggregation Method for Graph Neural Network-based Recommendation"
(WWW 2022).

Self-attention over each node's latest neighbours gives one weight per edge; embeddings propagate linearly along the
weighted edges; the hops are averaged; a score is an inner product. Three things are ours. The attention is held for
some steps (see `HeldGraph`). Targets lean toward the neighbours that are kept. And a request's user is folded in from
its visible history and the cached item layers, which gives the fitted vector for the fitted history.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

from ensue.data.events import Events, Side
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.task import Task
from ensue.models.base import Batches, Learner, shuffled_groups
from ensue.models.internals import Tables, attention_table
from ensue.models.memory import require_memory
from ensue.models.negatives import unseen_items
from ensue.models.papers.stam.attention import INITIAL_STD, Attention, TemporalAttention
from ensue.models.papers.stam.graph import Graph, distinct_histories, without_repeats
from ensue.models.papers.stam.held import HeldGraph, next_state
from ensue.models.papers.stam.propagation import Matrix, PairScores, edge_weights
from ensue.models.papers.stam.settings import StamSettings
from ensue.models.vectors import encode_every_user
from ensue.nn.tables import IdTable, by_code

_STEPS_PER_EPOCH = 32


@dataclass(frozen=True)
class Batch:
    pairs: Graph  # for each target in turn, an edge from its user to its item and then one to each negative
    graph: HeldGraph


class Stam(Learner):
    name = "stam"
    settings_type = StamSettings
    settings: StamSettings
    item_layers: Tensor  # [hops + 1, item rows, dim]
    item_degrees: Tensor  # [item rows] neighbours kept; 0 where an item is not in the fitted graph
    average_user: Tensor  # [dim]

    def __init__(self, settings: StamSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.users = IdTable("user", task.n_users, settings.dim, INITIAL_STD)
        self.items = IdTable("item", task.n_items, settings.dim, INITIAL_STD)
        # No edge or pair trains the shared rows. At zero, an anonymous user weighs all of their items alike.
        self.users.weight.data[0] = self.items.weight.data[0] = 0
        self.attention: Attention | None = None
        if settings.hops and settings.aggregator in ("stam", "attentive"):
            self.attention = TemporalAttention(settings) if settings.aggregator == "stam" else Attention()
        self.register_buffer("item_layers", torch.zeros(settings.hops + 1, 1, settings.dim))
        self.register_buffer("item_degrees", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("average_user", torch.zeros(settings.dim))

    @classmethod
    def sized(cls, settings: StamSettings, events: Events, task: Task) -> StamSettings:
        """A step costs a pass over the graph whatever its batch, so batches grow with the log."""
        batch_size = max(256, math.ceil(len(events) / _STEPS_PER_EPOCH))
        settings = settings.with_defaults(batch_size=batch_size)
        node_vectors = (task.n_users + task.n_items) * (10 + 3 * settings.hops)
        batch_vectors = 3 * min(settings.batch_size, len(events)) * (2 + settings.negatives)
        remedy = "Lower dim, layers, negatives or batch_size, or use a model without user vectors, such as tempo."
        require_memory(cls.name, 4 * settings.dim * (node_vectors + batch_vectors), remedy)
        return settings

    def batches(self, events: Events, rng: np.random.Generator) -> Batches:
        pairs = events.derived(("stam pairs", events.side), lambda: distinct_histories(events))
        groups = shuffled_groups(self._targets(pairs, rng), self.settings.batch_size, rng)
        processes = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
        whole = self.graph(events)
        held = HeldGraph(whole, self.attention, self.settings, steps=math.ceil(len(groups) / processes))

        def build(group: np.ndarray, rng: np.random.Generator) -> Batch:
            group = np.sort(group)  # puts the targets in order of user
            users = pairs.rows[group]
            items = np.column_stack([pairs.items[group], unseen_items(events, users, self.settings.negatives, rng)])
            lengths = np.bincount(users + 1, minlength=len(whole.lengths)) * items.shape[1]
            return Batch(Graph(lengths, self.tensor(items.ravel() + whole.first_item + 1), whole.first_item), held)

        return Batches(groups, build)

    def _targets(self, pairs: Histories, rng: np.random.Generator) -> np.ndarray:
        """An epoch's targets, as indices into `pairs`: each pair once, but some old ones replaced by recent ones."""
        targets = np.arange(len(pairs.items))
        if self.settings.recent_targets:
            recent = np.flatnonzero(pairs.steps_back < self.settings.max_length)
            older = np.flatnonzero(pairs.steps_back >= self.settings.max_length)
            replaced = older[rng.random(len(older)) < self.settings.recent_targets]
            targets[replaced] = rng.choice(recent, len(replaced))
        return targets

    def loss(self, batch: Batch) -> tuple[Tensor, int]:
        pairs, candidates = batch.pairs, 1 + self.settings.negatives
        with torch.autocast(self.device.type, enabled=False):
            table = self.table()
            vectors = _pooled(batch.graph.layers(table))
            logits = PairScores.apply(vectors, pairs).view(-1, candidates)
            uses = pairs.degrees // candidates + pairs.columns.bincount(minlength=len(table))
            penalty = self.settings.weight_decay / 2 * ((table * table).sum(1) * uses).sum()
            cross_entropy = -F.log_softmax(logits.T, 0)[0].sum()
            return (cross_entropy + penalty) / len(logits), len(logits)

    def before_step(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)

    def table(self) -> Tensor:
        """The embeddings of all nodes, in the order of the graph."""
        return torch.cat([self.users.weight, self.items.weight])

    def graph(self, events: Events) -> Graph:
        sizes = self.users.num_embeddings, self.items.num_embeddings
        length = self.settings.max_length
        key = "stam graph", events.side, sizes, length, self._padded, self.device
        return events.derived(key, lambda: Graph.of(events, sizes, length, self._padded, self.device))

    @torch.no_grad()
    def refresh(self, events: Events) -> None:
        graph = self.graph(events)
        layers = HeldGraph(graph, self.attention, self.settings).layers(self.table())
        self.item_layers = torch.stack([layer[graph.first_item :] for layer in layers])
        self.item_degrees = graph.degrees[graph.first_item :].clone()
        active = graph.degrees[: graph.first_item] > 0
        self.average_user = _pooled(layers)[: graph.first_item][active].sum(0) / active.sum().clamp_min(1)

    def score_all(self, past: Past) -> Tensor:
        items = self.memo("items", lambda: self.item_layers.mean(0))
        return by_code(self.fold_in(past) @ items.T, past.n_items)

    def vectors(self, events: Events, side: Side) -> Tensor:
        if side == "user":
            return encode_every_user(events, self.fold_in)
        return self.item_layers.mean(0)[1:]

    @torch.no_grad()
    def fold_in(self, past: Past) -> Tensor:
        """The users' vectors [requests, dim]. Someone of whom the model knows nothing gets the average user's."""
        settings = self.settings
        own = self.users(self.tensor(past.user))
        graph = self._requests(past)
        attended = self.attention.over(graph, own, self.item_layers[0]) if self.attention else None
        states = [own]
        if settings.mode == "direct":
            assert attended is not None
            states.append(attended)
        else:
            matrix = Matrix(graph, edge_weights(graph, attended, self.item_degrees if settings.symmetric else None))
            for layer in self.item_layers[:-1]:
                states.append(next_state(settings, states[-1], matrix @ layer))
        vectors = _pooled(states)
        return torch.where(vectors.any(1, keepdim=True), vectors, self.average_user)

    @torch.no_grad()
    def internals(self, past: Past) -> Tables:
        if self.settings.mode == "direct" or not self.settings.hops:  # neither has a weight for each edge
            return {}
        graph = self._requests(past)
        own = self.users(self.tensor(past.user))
        attended = self.attention.over(graph, own, self.item_layers[0]) if self.attention else None
        weights = edge_weights(graph, attended, self.item_degrees if self.settings.symmetric else None)
        neighbours = self._neighbours(past)
        return {"attention": attention_table(past, neighbours.items, neighbours.times, weights.cpu().numpy())}

    def _neighbours(self, past: Past) -> Histories:
        """Items outside the fitted graph have nothing to pass on, so they take no slot."""
        fitted = self.memo("fitted", lambda: self.item_degrees.cpu().numpy() > 0)
        history = past.history()
        usable = (history.items + 1 < len(fitted)) & fitted.take(history.items + 1, mode="clip")
        return without_repeats(history.where(usable)).latest(self.settings.max_length)

    def _requests(self, past: Past) -> Graph:
        history = self._neighbours(past)
        width = self.settings.max_length if self._padded else None
        return Graph(history.lengths, self.tensor(history.items + 1), len(past), width)

    @property
    def _padded(self) -> bool:
        return self.settings.aggregator == "stam" and self.settings.padding == "repeat"


def _pooled(layers: list[Tensor]) -> Tensor:
    return sum(layers[1:], layers[0]) / len(layers)
