"""The temporal collaborative transformer layer, its ablations, and the score."""

import math

import torch
from torch import Tensor, nn

from ensue.models.papers.tgsrec.attention import Links, attend
from ensue.models.papers.tgsrec.settings import TGSRecSettings
from ensue.models.papers.tgsrec.time_encoding import Moments
from ensue.nn.dropout import Dropout

_HIDDEN_CELLS = 1 << 20


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_normal_(layer.weight)
    return layer


class Layer(nn.Module):
    """A node's next state, from its present one and its keys: [neighbour's state, time stamp] for each edge."""

    def __init__(self, settings: TGSRecSettings, summary_width: int) -> None:
        super().__init__()
        self.dim = settings.dim
        self.hidden, self.output = _linear(summary_width, self.dim), _linear(self.dim, self.dim)
        self.degree = nn.Parameter(0.1 * torch.randn(self.dim)) if settings.degree else None

    def forward(self, state: Tensor, moments: Moments, keys: Tensor, links: Links, degrees: Tensor) -> Tensor:
        hidden = self.hidden(self.summary(state, moments, keys, links))
        if self.degree is not None:
            hidden = torch.addr(hidden, degrees.log1p(), self.degree)
        return self.output(hidden.relu())

    def summary(self, state: Tensor, moments: Moments, keys: Tensor, links: Links) -> Tensor:
        """What the neighbours say, joined to what the node knows of itself."""
        raise NotImplementedError


class AttentionLayer(Layer):
    """A node has one query and many keys, so the key and value projections are applied on the query's side."""

    def __init__(self, settings: TGSRecSettings) -> None:
        width, heads = settings.dim + settings.time_dim, settings.heads
        super().__init__(settings, width + settings.dim)
        self.residual = settings.block == "residual"
        std = math.sqrt(2 / (width + width // heads))
        self.query, self.key = (nn.Parameter(std * torch.randn(heads, width // heads, width)) for _ in range(2))
        self.value = nn.Parameter(std * torch.randn(heads, (width if self.residual else self.dim) // heads, width))
        self.scale = (width // heads if self.residual else width) ** -0.5
        if settings.aggregator == "uniform":
            self.scale = 0.0  # all logits are equal, and everything else stays as it is
        self.dropout = Dropout(settings.dropout)
        self.repeats_draws = settings.sampler == "replace"
        if self.residual:
            self.join, self.norm = _linear(width, width), nn.LayerNorm(width)

    def summary(self, state: Tensor, moments: Moments, keys: Tensor, links: Links) -> Tensor:
        query = torch.cat([state, moments.features], dim=1)
        kept = None
        if self.training and self.dropout.rate:
            kept = self.dropout(state.new_ones(()).expand(len(self.query), len(links.columns)))
        links = links.merged if self.repeats_draws else links
        mixed = attend(self._on_keys(query, moments), keys, links, kept)
        states, stamps = mixed.split([self.dim, keys.shape[1] - self.dim], dim=2)
        heads = torch.cat([states, moments.from_stamps(stamps)], dim=2) @ self.value.mT
        neighbourhood = heads.transpose(0, 1).flatten(1)
        if not self.residual:
            return torch.cat([neighbourhood, query], dim=1)
        return torch.cat([self.norm(query + self.dropout(self.join(neighbourhood))), state], dim=1)

    def weights(self, state: Tensor, moments: Moments, keys: Tensor, links: Links) -> Tensor:
        """[heads, links]: the attention that `summary` applies."""
        heads = self._on_keys(torch.cat([state, moments.features], dim=1), moments)
        return torch.stack([links.softmax(links.products(head, keys)) for head in heads])

    def _on_keys(self, query: Tensor, moments: Moments) -> Tensor:
        """[heads, nodes, width]: vectors whose products with the keys are the logits."""
        folded = (self.query.mT @ self.key * self.scale).split([self.dim, query.shape[1] - self.dim], dim=2)
        on_states, on_times = (query.expand(len(part), -1, -1) @ part for part in folded)
        return torch.cat([on_states, moments.to_stamps(on_times)], dim=2)


class MeanLayer(Layer):
    """The authors' ablation, which drops the times along with the attention."""

    def __init__(self, settings: TGSRecSettings) -> None:
        super().__init__(settings, 2 * settings.dim)

    def summary(self, state: Tensor, moments: Moments, keys: Tensor, links: Links) -> Tensor:
        mean = links.sums(1 / links.spread(links.lengths), keys[:, : self.dim].contiguous())
        return torch.cat([mean, state], dim=1)


class LSTMLayer(Layer):
    def __init__(self, settings: TGSRecSettings) -> None:
        super().__init__(settings, 2 * settings.dim)
        self.lstm = nn.LSTM(settings.dim + settings.time_dim, settings.dim)

    def summary(self, state: Tensor, moments: Moments, keys: Tensor, links: Links) -> Tensor:
        if not len(links.columns):
            return torch.cat([torch.zeros_like(state), state], dim=1)
        steps = torch.arange(int(links.lengths.max()), device=keys.device)[:, None]
        # Steps past a node's last edge read other nodes' keys, and their outputs are not used.
        columns = links.columns[(links.offsets[:-1] + steps).clamp(max=len(links.columns) - 1)]
        grid = nn.functional.embedding(columns, keys)
        outputs, _ = self.lstm(torch.cat([grid[..., : self.dim], moments.from_stamps(grid[..., self.dim :])], dim=2))
        last = outputs[links.lengths - 1, torch.arange(len(state), device=keys.device)]
        return torch.cat([last * (links.lengths > 0)[:, None], state], dim=1)


LAYERS = {"attention": AttentionLayer, "uniform": AttentionLayer, "mean": MeanLayer, "lstm": LSTMLayer}


class DotScore(nn.Module):
    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """[..., users, items] from [..., users, dim] and [..., items, dim]."""
        return users @ items.mT


class NetworkScore(nn.Module):
    """A two-layer network on each pair. Its first layer is split, so that it reads each user and item once."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.hidden, self.output = _linear(2 * dim, dim), _linear(dim, 1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        of_user, of_item = self.hidden.weight.chunk(2, dim=1)
        users = users @ of_user.T + self.hidden.bias
        items = (items @ of_item.T).unsqueeze(-3)
        parts = users.unsqueeze(-2).split(max(1, _HIDDEN_CELLS // items.numel()), dim=-3)
        return torch.cat([self.output((part + items).relu_()).squeeze(-1) for part in parts], dim=-2)
