"""The ranker as a classifier: the probability of a positive answer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy  # it loads a module at first use, which spares every other command the wait
import torch
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import logsigmoid

from ensue.features.base import CandidateBatch, Feature
from ensue.models.ranker.examples import Examples
from ensue.models.ranker.learning import learn
from ensue.models.ranker.network import MEMBERS, Ranker
from ensue.models.trainer import Trainer

_ROW = 16  # examples are packed into rows, so that a step learns from many
# Of an example's weight, as shares of all the examples.
_LEARNING_HALF_LIFE = 0.5
_CALIBRATION_HALF_LIFE = 0.1
_EXAMPLE_WEIGHT = 0.25  # against the penalties on the weights
_SHORTEST_HALF_LIFE = 300  # examples
_SCALE_PENALTY = 5.0  # keeps the calibration's slope near 1 where examples are few


class ReplyRanker(Ranker):
    calibration: Tensor  # the scale and the shift of the logits

    def __init__(
        self, name: str, features: Sequence[Feature], columns: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        super().__init__(name, features, columns)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))

    def log_probabilities(self, batch: CandidateBatch) -> np.ndarray:
        scale, shift = self.calibration.tolist()
        return logsigmoid(self.logits(self.inputs(batch)) * scale + shift).numpy()

    def fit(self, examples: Examples, trainer: Trainer) -> None:
        """`examples` have one candidate each, and stand oldest first."""
        accepted = examples.labels[:, 0].double().numpy()
        weights = _recency(len(examples), _LEARNING_HALF_LIFE)
        prior = float(logit((weights @ accepted + 1) / (weights.sum() + 2)))
        signed = torch.from_numpy((2 * accepted - 1) * weights * _EXAMPLE_WEIGHT).float()

        def loss(logits: Tensor, labels: Tensor) -> Tensor:
            """A label's sign is the answer, and its size the weight."""
            return -(labels.abs() * logsigmoid(labels.sign() * (logits + prior))).sum() / len(labels)

        learn(self, _packed(replace(examples, labels=signed[:, None])), trainer, loss)
        self.calibration = _calibration(self._blind_logits(examples), accepted)
        self.requests.fill_(len(examples))

    @torch.no_grad()
    def _blind_logits(self, examples: Examples) -> np.ndarray:
        """Each by the member that did not learn from its sender."""
        features = self.scaler(examples.features.float().permute(2, 1, 0))
        logits = torch.cat([self.member_logits(member, features, examples.context[:1]) for member in range(MEMBERS)])
        return logits.gather(0, examples.fold[None])[0].double().numpy()


def _packed(examples: Examples) -> Examples:
    """In rows that each keep to one fold."""
    grids = []
    for member in range(MEMBERS):
        own = np.random.default_rng(0).permutation(np.flatnonzero(examples.fold.numpy() == member))
        grids.append(np.pad(own, (0, -len(own) % _ROW), constant_values=-1).reshape(-1, _ROW))
    grid = torch.from_numpy(np.concatenate(grids))
    return replace(
        examples,
        features=examples.features[grid, :, 0].mT.contiguous(),
        context=examples.context[grid[:, 0]],
        real=grid >= 0,
        labels=examples.labels[grid, 0] * (grid >= 0),
        fold=examples.fold[grid[:, 0]],
    )


def _recency(count: int, half_life: float) -> np.ndarray:
    return 0.5 ** (np.arange(count)[::-1] / max(_SHORTEST_HALF_LIFE, half_life * count))


def _calibration(logits: np.ndarray, labels: np.ndarray) -> Tensor:
    """Platt's scaling, in which the latest examples count most. Its softened labels keep it finite."""
    weights = _recency(len(labels), _CALIBRATION_HALF_LIFE)
    targets = np.where(labels > 0, 1 - 1 / (labels.sum() + 2), 1 / ((1 - labels).sum() + 2))

    def loss(parameters: np.ndarray) -> float:
        scale, shift = parameters
        scaled = logits * scale + shift
        return weights @ (np.logaddexp(0, scaled) - targets * scaled) + _SCALE_PENALTY * (scale - 1) ** 2

    return torch.from_numpy(scipy.optimize.minimize(loss, [1.0, 0.0], bounds=[(0, None), (None, None)]).x).float()
