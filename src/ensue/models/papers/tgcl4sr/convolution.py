"""Item vectors from a view of the transition graph: TiTConv, then GraphSAGE."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from ensue.models.papers.tgcl4sr.graph import Edges, View
from ensue.models.papers.tgcl4sr.sequence import INITIAL_STD, linear
from ensue.models.papers.tgcl4sr.settings import TGCL4SRSettings
from ensue.nn.dropout import Dropout
from ensue.nn.tables import IdTable

_BLOCK_EDGES = 1 << 15  # beyond this, messages are made in blocks, and made again in the backward pass


class TiTConv(nn.Module):
    """An edge's message attends from [receiver, no time, user] to [neighbour, the edge's times, user]."""

    def __init__(self, settings: TGCL4SRSettings, n_users: int) -> None:
        super().__init__()
        self.settings, dim = settings, settings.dim
        self.users = IdTable("user", n_users, dim, INITIAL_STD) if settings.edge_user else None
        self.frequencies = nn.Parameter(torch.randn(dim) * INITIAL_STD, settings.learn_frequencies)
        self.phases = nn.Parameter(torch.zeros(dim), settings.learn_frequencies)
        self.time_map = linear(2 * dim, dim)
        self.value, self.output = linear(3 * dim, 3 * dim, bias=False), linear(3 * dim, 3 * dim)
        if settings.edge_attention == "neighbours":  # a softmax over a single key is 1, whatever these two hold
            self.query, self.key = linear(3 * dim, 3 * dim, bias=False), linear(3 * dim, 3 * dim, bias=False)
        self.dropout, self.norm = Dropout(settings.edge_dropout), nn.LayerNorm(3 * dim)
        self.hidden, self.merged = linear(4 * dim, dim), linear(dim, dim)

    def forward(self, edges: Edges, own: Tensor, neighbours: Tensor) -> Tensor:
        """[nodes, dim], from the embeddings of the receivers [nodes, dim] and their neighbours [nodes, slots, dim]."""
        real = torch.as_tensor(edges.real, device=own.device)
        users = self.users(_codes(edges.users, own)) if self.users else torch.zeros_like(neighbours)
        waves = self._waves(torch.as_tensor(edges.times, device=own.device))
        if self.settings.edge_attention == "single" and not (self.training and self.settings.edge_dropout):
            messages = self._folded(own, neighbours, users, waves)
        else:
            messages = self._attended(own, neighbours, users, waves, real)
        # The norm's gain and bias are the same for every edge, so they are applied after the sum.
        summed = (F.layer_norm(messages, messages.shape[-1:]) * real[..., None].to(messages.dtype)).sum(1)
        summed = summed * self.norm.weight + real.sum(1, keepdim=True) * self.norm.bias
        return self.merged(F.leaky_relu(self.hidden(torch.cat([own, summed], dim=1)), 0.1))

    def mean_without_edges(self, vectors: Tensor, shares: Tensor) -> Tensor:
        """The mean output of nodes [rows, slots, dim] that receive nothing. The last layer commutes with the mean."""
        hidden = F.leaky_relu(F.linear(vectors, self.hidden.weight[:, : self.settings.dim], self.hidden.bias), 0.1)
        return self.merged((hidden * shares.to(hidden.dtype)).sum(1)) * shares.sum(1)

    def _waves(self, times: Tensor) -> Tensor:
        """The harmonic encodings of pairs of times, side by side: [..., 2] to [..., 2 * dim]."""
        return torch.addcmul(self.phases, times[..., None], self.frequencies).cos().flatten(-2)

    def _time_vector(self, waves: Tensor) -> Tensor:
        vector = self.time_map(waves)
        return vector if self.settings.edge_time else torch.zeros_like(vector)

    def _folded(self, own: Tensor, neighbours: Tensor, users: Tensor, waves: Tensor) -> Tensor:
        """With attention weights of 1 a message is affine in its inputs, so the matrices are multiplied out first."""
        dim = self.settings.dim
        of_neighbour, of_time, of_user = (self.output.weight @ self.value.weight).split(dim, dim=1)
        of_user = of_user + F.pad(torch.eye(dim, device=own.device), (0, 0, 2 * dim, 0))  # the residual's user part
        no_time = self._time_vector(self._waves(own.new_zeros(2)))
        constant = self.output.bias + F.pad(no_time, (dim, dim))
        messages = torch.cat([neighbours, users], dim=2).flatten(0, 1) @ torch.cat([of_neighbour, of_user], dim=1).T
        if self.settings.edge_time:
            messages = torch.addmm(messages, waves.flatten(0, 1), (of_time @ self.time_map.weight).T)
            constant = constant + of_time @ self.time_map.bias
        of_receiver = F.pad(own, (0, 2 * dim)) + constant
        return messages.view(len(own), -1, 3 * dim) + of_receiver.to(messages.dtype)[:, None]

    def _attended(self, own: Tensor, neighbours: Tensor, users: Tensor, waves: Tensor, real: Tensor) -> Tensor:
        no_time = self._time_vector(self._waves(own.new_zeros(2)))
        queries = torch.cat([own[:, None].expand_as(users), no_time.expand_as(users), users], dim=2)
        keys = torch.cat([neighbours, self._time_vector(waves), users], dim=2)
        by_head = (*real.shape, self.settings.edge_heads, -1)
        values = self.value(keys).view(by_head)
        weights = values.new_ones(values.shape[:3])
        if self.settings.edge_attention == "neighbours":
            logits = (self.query(queries).view(by_head) * self.key(keys).view(by_head)).sum(3) / values.shape[3] ** 0.5
            logits = logits.masked_fill(~real[..., None], torch.finfo(logits.dtype).min)
            weights = logits.softmax(1) * real.sum(1)[:, None, None]
        heads = self.dropout(weights)[..., None] * values
        return queries + self.dropout(self.output(heads.flatten(2)))


class GraphEncoder(nn.Module):
    """GraphSAGE with mean aggregation, over the outputs of TiTConv."""

    def __init__(self, settings: TGCL4SRSettings, n_users: int) -> None:
        super().__init__()
        self.titconv = TiTConv(settings, n_users) if settings.titconv else None
        self.own, self.around = nn.Linear(settings.dim, settings.dim), nn.Linear(settings.dim, settings.dim, bias=False)

    def forward(self, view: View, items: IdTable) -> Tensor:
        """Unit vectors [entries, dim]."""
        like = items.weight
        real = torch.as_tensor(view.inner.real, device=like.device)[..., None]
        shares = real / real.sum(1, keepdim=True).clamp(min=1)
        own, neighbours = _embedded(view.inner, items)
        if self.titconv:
            own = self._convolved(view.inner, own, neighbours)
        if self.titconv and view.outer and view.outer_rows is not None:
            outer = self._convolved(view.outer, *_embedded(view.outer, items))
            around = (F.embedding(_codes(view.outer_rows, like), outer.float()) * shares).sum(1)
        elif self.titconv:
            around = self.titconv.mean_without_edges(neighbours, shares)
        else:
            around = (neighbours * shares).sum(1)
        vectors = F.normalize((self.own(own) + self.around(around)).float())
        return vectors.index_select(0, _codes(view.rows, like))

    def _convolved(self, edges: Edges, own: Tensor, neighbours: Tensor) -> Tensor:
        assert self.titconv
        if edges.real.size <= _BLOCK_EDGES:
            return self.titconv(edges, own, neighbours)
        size = max(1, _BLOCK_EDGES // edges.real.shape[1])
        convolve = partial(checkpoint, self.titconv, use_reentrant=False) if self.training else self.titconv
        blocks = zip(range(0, len(own), size), own.split(size), neighbours.split(size), strict=True)
        return torch.cat([convolve(edges.take(slice(start, start + size)), *vectors) for start, *vectors in blocks])


def _embedded(edges: Edges, items: IdTable) -> tuple[Tensor, Tensor]:
    # One look-up, since each costs a gradient as large as the table.
    vectors = items(_codes(np.concatenate([edges.receivers, edges.neighbours.ravel()]), items.weight))
    own, neighbours = vectors.split([len(edges.receivers), edges.neighbours.size])
    return own, neighbours.view(*edges.neighbours.shape, -1)


def _codes(array: np.ndarray, like: Tensor) -> Tensor:
    return torch.as_tensor(array, dtype=torch.int64, device=like.device)
