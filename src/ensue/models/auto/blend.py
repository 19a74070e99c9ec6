"""The small network that turns signals into one score."""

import torch
from torch import Tensor, nn

CONTEXT = 4
MEMBERS = 3
_HIDDEN = 32
_CACHED_CANDIDATES = 3000  # mixed at a time, so that the hidden layer stays in the cache


class Scaler(nn.Module):
    """Clamps each column to the range that was seen in fitting, and standardises it."""

    bounds: Tensor  # the rows are the least, the greatest, the mean, and 1 / spread; 0 there turns a column off

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor([[-1e4], [1e4], [0.0], [1.0]]).repeat(1, width))

    @property
    def is_fitted(self) -> bool:
        return bool(self.bounds[2].any())

    def fit(self, rows: Tensor) -> None:
        spread = rows.std(0, correction=0).clamp(min=0.1)
        self.bounds = torch.stack([rows.amin(0), rows.amax(0), rows.mean(0), 1 / spread])

    def widen(self, rows: Tensor) -> None:
        """Let the range cover these rows too. Trained weights keep their meaning."""
        low, high, mean, scale = self.bounds
        self.bounds = torch.stack([low.minimum(rows.amin(0)), high.maximum(rows.amax(0)), mean, scale])

    def forward(self, x: Tensor) -> Tensor:
        """`x` is [..., width, n]."""
        low, high, mean, scale = self.bounds[..., None]
        return x.maximum(low).clamp_max_(high).sub_(mean).mul_(scale)


class Mixer(nn.Module):
    """Several members, one for each fold of the validation users.

    A member is a weighted sum of the signals, with weights that depend on the request, plus one hidden layer for what
    a sum cannot say.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(MEMBERS, width))
        self.by_context = nn.Parameter(torch.zeros(MEMBERS, CONTEXT, width))
        self.into_hidden = nn.Parameter(torch.randn(MEMBERS, width, _HIDDEN) / width**0.5)
        self.context_into_hidden = nn.Parameter(torch.randn(MEMBERS, CONTEXT, _HIDDEN) / width**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(MEMBERS, 1, _HIDDEN))
        self.from_hidden = nn.Parameter(torch.zeros(MEMBERS, _HIDDEN))

    def member(self, number: int, signals: Tensor, context: Tensor) -> Tensor:
        """One member's scores [requests, candidates], from signals [requests, width, candidates]."""
        weights = self.weights[number] + context @ self.by_context[number]
        shift = self.hidden_bias[number] + context @ self.context_into_hidden[number]
        return _mixed(signals, weights, shift, self.into_hidden[number].T, self.from_hidden[number])

    def averaged(self) -> tuple[Tensor, ...]:
        """The members' mean as one wider network."""
        linear = self.weights.mean(0), self.by_context.mean(0)
        shifts = self.hidden_bias.flatten(), self.context_into_hidden.transpose(0, 1).flatten(1)
        hidden = self.into_hidden.mT.flatten(0, 1), self.from_hidden.flatten() / MEMBERS
        return tuple(each.detach().contiguous() for each in (*linear, *shifts, *hidden))


def _mixed(signals: Tensor, weights: Tensor, shift: Tensor, into_hidden: Tensor, from_hidden: Tensor) -> Tensor:
    hidden = torch.baddbmm(shift[..., None], into_hidden.expand(len(signals), -1, -1), signals).relu_()
    return torch.baddbmm(weights[:, None] @ signals, from_hidden.expand(len(signals), 1, -1), hidden)[:, 0]


class Blend(nn.Module):
    log_recall: Tensor  # of the share of validation targets that were on the short list
    requests: Tensor  # how many it was fitted on

    def __init__(self, groups: list[str], first_weights: dict[str, float]) -> None:
        """Until it is fitted, the blend is a plain sum of some groups' first signals."""
        super().__init__()
        self.groups = groups
        self.signal_scaler, self.context_scaler = Scaler(len(groups)), Scaler(CONTEXT)
        self.mixer = Mixer(len(groups))
        self.register_buffer("log_recall", torch.zeros(()))
        self.register_buffer("requests", torch.zeros((), dtype=torch.int64))
        for group, weight in first_weights.items():
            if group in groups:
                self.mixer.weights.data[:, groups.index(group)] = weight

    def scaled_context(self, context: Tensor) -> Tensor:
        return self.context_scaler(context.T).T

    def logits(self, signals: Tensor, context: Tensor, averaged: tuple[Tensor, ...]) -> Tensor:
        weights, by_context, shift, context_into_hidden, *hidden = averaged
        context = self.scaled_context(context)
        weights, shift = weights.addmm(context, by_context), shift.addmm(context, context_into_hidden)
        size = max(1, _CACHED_CANDIDATES // signals.shape[2])
        chunks = [slice(start, start + size) for start in range(0, len(signals), size)]
        return torch.cat(
            [_mixed(self.signal_scaler(signals[rows]), weights[rows], shift[rows], *hidden) for rows in chunks]
        )
