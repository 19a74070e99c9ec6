"""The ranker's network."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from ensue.features.base import CandidateBatch, Feature, FeatureSet
from ensue.nn import kernels

MEMBERS = 3
_HIDDEN = 32
_UNBOUNDED = 1e4
_RIDGE = 0.01
_CACHED_CANDIDATES = 3000  # scored at a time, so that the hidden layer stays in the cache
# The axis along which each tensor has the columns of candidates' features, and of requests'.
_CANDIDATE_AXES = {"scaler.bounds": 1, "weights": 1, "by_context": 2, "into_hidden": 1}
_CONTEXT_AXES = {"context_scaler.bounds": 1, "by_context": 1, "context_into_hidden": 1}


class Inputs(NamedTuple):
    features: Tensor  # [requests, columns, candidates]
    context: Tensor  # [requests, columns]


class Scaler(nn.Module):
    """Clamps each column to the range that was seen in fitting, and standardises it."""

    bounds: Tensor  # the rows are the least, the greatest, the mean, and 1 / spread

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("bounds", torch.tensor([[-_UNBOUNDED], [_UNBOUNDED], [0.0], [1.0]]).repeat(1, width))

    @property
    def is_fitted(self) -> bool:
        return bool(self.bounds[2].any())

    def fit(self, rows: Tensor) -> None:
        if not rows.shape[1]:
            return
        spread = rows.std(0, correction=0).clamp(min=0.1)
        self.bounds = torch.stack([rows.amin(0), rows.amax(0), rows.mean(0), 1 / spread])

    def widen(self, rows: Tensor) -> None:
        """Let the range cover these rows too. Trained weights keep their meaning, and new columns are fitted."""
        low, high, mean, scale = self.bounds
        widened = torch.stack([low.minimum(rows.amin(0)), high.maximum(rows.amax(0)), mean, scale])
        self.fit(rows)
        self.bounds = torch.where(low == -_UNBOUNDED, self.bounds, widened)

    def forward(self, x: Tensor) -> Tensor:
        """`x` is [..., width, n]."""
        low, high, mean, scale = self.bounds[..., None]
        return x.maximum(low).clamp_max_(high).sub_(mean).mul_(scale)


class Ranker(nn.Module):
    """The mean of several members, one for each fold of the users that it learns from.

    A member is a weighted sum of the features, with weights that depend on the request, plus one hidden layer for what
    a sum cannot say. Until it is fitted, it is the plain sum that its features' `first_weights` give.
    """

    log_recall: Tensor  # of the share of held-out targets that were candidates
    requests: Tensor  # how many it was fitted on

    def __init__(
        self, name: str, features: Sequence[Feature], columns: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        super().__init__()
        self.name = name
        self.features = FeatureSet([each for each in features if not each.per_request], columns)
        self.context = FeatureSet([each for each in features if each.per_request], columns)
        width = len(self.features.names)
        context = len(self.context.names)
        self.scaler = Scaler(width)
        self.context_scaler = Scaler(context)
        self.weights = nn.Parameter(torch.zeros(MEMBERS, width))
        self.by_context = nn.Parameter(torch.zeros(MEMBERS, context, width))
        self.into_hidden = nn.Parameter(torch.randn(MEMBERS, width, _HIDDEN) / width**0.5)
        self.context_into_hidden = nn.Parameter(torch.randn(MEMBERS, context, _HIDDEN) / width**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(MEMBERS, 1, _HIDDEN))
        self.from_hidden = nn.Parameter(torch.zeros(MEMBERS, _HIDDEN))
        self.register_buffer("log_recall", torch.zeros(()))
        self.register_buffer("requests", torch.zeros((), dtype=torch.int64))
        for feature in self.features.features:
            self.weights.data[:, self.features.places[feature.name].start] = feature.first_weights.get(name, 0)
        self._mean: tuple[np.ndarray, ...] | None = None

    @property
    def columns(self) -> dict[str, list[str]]:
        """By feature, in the order of the weights."""
        return self.features.columns | self.context.columns

    def without(self, names: Collection[str], sample: Tensor | None = None) -> "Ranker":
        """A copy that neither computes nor reads these features, and keeps its weights for the others.

        With a `sample` [candidates, columns], the others also stand in for them, as far as a linear regression can.
        """
        kept = [each for each in (*self.features.features, *self.context.features) if each.name not in names]
        with torch.random.fork_rng(devices=[]):
            smaller = type(self)(self.name, kept, self.columns)
        state = self.state_dict()
        if sample is not None:
            stand_ins = _stand_ins(self.scaler(sample.T), self.features.places_of(smaller.features))
            state |= {name: state[name] @ stand_ins.T for name in ("weights", "by_context")}
            state["into_hidden"] = stand_ins @ state["into_hidden"]
        for axes, places in (
            (_CANDIDATE_AXES, self.features.places_of(smaller.features)),
            (_CONTEXT_AXES, self.context.places_of(smaller.context)),
        ):
            for name, axis in axes.items():
                state[name] = state[name].index_select(axis, torch.tensor(places, dtype=torch.int64))
        smaller.load_state_dict(state)
        return smaller

    def with_features(self, further: Sequence[Feature]) -> "Ranker":
        """A copy that gives the same logits, until it is trained on these features of candidates too."""
        features = (*self.features.features, *further, *self.context.features)
        with torch.random.fork_rng(devices=[]):
            larger = type(self)(self.name, features, self.columns | {each.name: list(each.columns) for each in further})
        blank = larger.state_dict() | {"into_hidden": torch.zeros_like(larger.into_hidden)}
        state = self.state_dict()
        width = len(self.features.names)
        for name, axis in _CANDIDATE_AXES.items():
            state[name] = torch.cat([state[name], blank[name].tensor_split([width], axis)[1].to(state[name])], axis)
        larger.load_state_dict(state)
        return larger

    def inputs(self, batch: CandidateBatch) -> Inputs:
        features = self.features.compute(batch, batch.items.shape[1])
        return Inputs(torch.from_numpy(features), torch.from_numpy(self.context.compute(batch)))

    def scaled_context(self, context: Tensor) -> Tensor:
        return self.context_scaler(context.T).T

    def member_logits(self, number: int, features: Tensor, context: Tensor) -> Tensor:
        """[requests, candidates], from scaled inputs."""
        weights = self.weights[number] + context @ self.by_context[number]
        shift = self.hidden_bias[number] + context @ self.context_into_hidden[number]
        return _logits(features, weights, shift, self.into_hidden[number].T, self.from_hidden[number])

    def logits(self, inputs: Inputs) -> Tensor:
        """[requests, candidates]."""
        if self._mean is None:
            self._mean = self._averaged()
        if kernels.available(inputs.features):
            features = inputs.features.numpy()
            logits = np.empty(features.shape[::2], dtype=np.float32)
            arguments = features, *features.shape, inputs.context.numpy(), len(self.context.names)
            kernels.call("ranker_logits", *arguments, *self._mean, len(self._mean[-1]), logits)
            return torch.from_numpy(logits)
        linear, shifts, *hidden = map(torch.from_numpy, self._mean[2:])
        context = self.scaled_context(inputs.context)
        weights = linear[0].addmm(context, linear[1:])
        shift = shifts[0].addmm(context, shifts[1:])
        size = max(1, _CACHED_CANDIDATES // inputs.features.shape[2])
        chunks = [slice(start, start + size) for start in range(0, len(context), size)]
        return torch.cat(
            [_logits(self.scaler(inputs.features[rows]), weights[rows], shift[rows], *hidden) for rows in chunks]
        )

    def attributions(self, inputs: Inputs, usual: Tensor) -> list[tuple[Feature, Tensor]]:
        """How much each logit would fall if one feature were as in `usual` [requests, columns, 1]."""
        features = self.features.features
        trials = inputs.features.numpy()[:, :, None].repeat(1 + len(features), 2)
        for number, feature in enumerate(features, start=1):
            places = self.features.places[feature.name]
            trials[:, places, number] = usual.numpy()[:, places]
        logits = self.logits(Inputs(torch.from_numpy(trials).flatten(2), inputs.context))
        whole, *others = logits.view(len(trials), *trials.shape[2:]).unbind(1)
        return [(feature, whole - other) for feature, other in zip(features, others, strict=True)]

    def train(self, mode: bool = True) -> Self:
        self._mean = None
        return super().train(mode)

    def _averaged(self) -> tuple[np.ndarray, ...]:
        """The scalers' bounds, and the members' mean as one wider network: as ranker.c describes them."""
        linear = torch.cat([self.weights.mean(0, keepdim=True), self.by_context.mean(0)])
        shifts = torch.cat([self.hidden_bias, self.context_into_hidden], 1).transpose(0, 1).flatten(1)
        hidden = self.into_hidden.mT.flatten(0, 1), self.from_hidden.flatten() / MEMBERS
        parts = self.scaler.bounds, self.context_scaler.bounds, linear, shifts, *hidden
        return tuple(each.detach().contiguous().numpy() for each in parts)


def _stand_ins(columns: Tensor, kept: list[int]) -> Tensor:
    """[columns, columns]: entry (i, j) is the weight of the kept column i in the regression for column j."""
    products = columns @ columns.T / columns.shape[1]
    weights = torch.zeros_like(products)
    weights[kept] = torch.linalg.solve(products[kept][:, kept] + _RIDGE * torch.eye(len(kept)), products[kept])
    weights[:, kept] = torch.eye(len(products))[:, kept]
    return weights


def _logits(features: Tensor, weights: Tensor, shift: Tensor, into_hidden: Tensor, from_hidden: Tensor) -> Tensor:
    hidden = torch.baddbmm(shift[..., None], into_hidden.expand(len(features), -1, -1), features).relu_()
    return torch.baddbmm(weights[:, None] @ features, from_hidden.expand(len(features), 1, -1), hidden)[:, 0]
