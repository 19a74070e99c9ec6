"""The small network that turns signals into one score."""

import torch
from torch import Tensor, nn

CONTEXT = 4
_HIDDEN = 32


class Scaler(nn.Module):
    """Clamps each column to the range that was seen in fitting, and standardises it."""

    bounds: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor([[-1e4], [1e4], [0.0], [1.0]]).repeat(1, width))

    def fit(self, rows: Tensor) -> None:
        spread = rows.std(0, correction=0).clamp(min=0.1)
        self.bounds = torch.stack([rows.amin(0), rows.amax(0), rows.mean(0), 1 / spread])

    def forward(self, x: Tensor) -> Tensor:
        low, high, mean, scale = self.bounds
        return x.clamp(low, high).sub_(mean).mul_(scale)


class Mixer(nn.Module):
    """Several members, one for each fold of the validation users. A member is a weighted sum of the signals, with
    weights that depend on the request, plus one hidden layer for what a sum cannot say."""

    def __init__(self, width: int, members: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(members, width))
        self.by_context = nn.Parameter(torch.zeros(members, CONTEXT, width))
        self.into_hidden = nn.Parameter(torch.randn(members, width, _HIDDEN) / width**0.5)
        self.context_into_hidden = nn.Parameter(torch.randn(members, CONTEXT, _HIDDEN) / width**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(members, 1, _HIDDEN))
        self.from_hidden = nn.Parameter(torch.zeros(members, _HIDDEN))

    def forward(self, signals: Tensor, context: Tensor) -> Tensor:
        """Signals [members or 1, requests, candidates, width] and context [members, requests, CONTEXT] to scores."""
        weights = torch.baddbmm(self.weights[:, None], context, self.by_context)
        shift = torch.baddbmm(self.hidden_bias, context, self.context_into_hidden)
        shape = len(context), *signals.shape[1:3]
        hidden = (signals.flatten(1, 2) @ self.into_hidden).view(*shape, -1).add_(shift[:, :, None]).relu_()
        return (weights[:, :, None] @ signals.mT + self.from_hidden[:, None, None] @ hidden.mT)[:, :, 0]
