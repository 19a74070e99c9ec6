"""A blend as a learner, so that the one training loop fits it."""

import numpy as np
import torch
from torch import Tensor

from ensue.data.events import Events
from ensue.models.auto.blend import MEMBERS, Blend
from ensue.models.auto.examples import DISCOUNTS, Examples
from ensue.models.base import Batches, Learner
from ensue.models.settings import LearnerSettings
from ensue.models.trainer import Trainer

_BATCH = 64
_PASSES, _MOST_STEPS = 20, 400
_LEARNING_RATE = 0.03
_GENTLE = 0.5  # the share of steps, and of the learning rate, for weights that are trained already
# These weigh against the summed loss, so with few examples the weights stay close to their anchors.
_PENALTIES = {"weights": 30.0, "by_context": 600.0, "from_hidden": 6.0, "into_hidden": 3.0}


class BlendLearner(Learner):
    """Each member learns from the users outside its fold. Trained weights are their own anchor, and new ones have 0."""

    def __init__(self, blend: Blend, examples: Examples, trainer: Trainer, is_trained: bool) -> None:
        effort = _GENTLE if is_trained else 1.0
        super().__init__(LearnerSettings(epochs=1, learning_rate=_LEARNING_RATE * effort), trainer.task)
        self.name = "the blend"  # type: ignore[misc]
        self.blend, self.examples = blend, examples
        self.anchors = {name: getattr(blend.mixer, name).detach() * is_trained for name in _PENALTIES}
        self.context = blend.scaled_context(examples.context)
        self.pools = [np.flatnonzero(examples.fold != member) for member in range(MEMBERS)]
        self.fewest = min(map(len, self.pools))
        steps = min(_MOST_STEPS, 60 + _PASSES * self.fewest // _BATCH)
        self.steps = trainer.agreed(round(steps * effort) if self.fewest else 0)

    def batches(self, events: Events, rng: np.random.Generator) -> Batches:
        size = min(_BATCH, self.fewest)
        groups = [np.stack([rng.choice(pool, size) for pool in self.pools]) for _ in range(self.steps)]
        return Batches(groups, lambda rows, _: torch.from_numpy(rows))

    def loss(self, batch: Tensor) -> tuple[Tensor, int]:
        total = torch.zeros(())
        for name, strength in _PENALTIES.items():
            total = (
                total + (getattr(self.blend.mixer, name) - self.anchors[name]).square().sum() * strength / self.fewest
            )
        for member, rows in enumerate(batch):
            hits = self.examples.hits[rows]
            total = total - (self._logits(member, rows).log_softmax(1) * hits).sum() / hits.sum()
        return total, batch.numel()

    def _logits(self, member: int, rows: Tensor) -> Tensor:
        real = self.examples.real[rows]
        width = int(real.sum(1).max())
        signals = self.blend.signal_scaler(self.examples.signals[..., :width].index_select(0, rows).float())
        logits = self.blend.mixer.member(member, signals, self.context[rows]).masked_fill(~real[:, :width], -1e4)
        return torch.nn.functional.pad(logits, (0, real.shape[1] - width), value=-1e4)

    @torch.no_grad()
    def blind_gains(self) -> Tensor:
        """Each request's DCG@10, by the member that did not learn from its user."""
        examples, gains = self.examples, torch.zeros(len(self.context))
        for member in range(MEMBERS):
            for rows in filter(len, torch.nonzero(examples.fold == member)[:, 0].split(_BATCH)):
                best = self._logits(member, rows).topk(min(10, examples.real.shape[1])).indices
                gains[rows] = examples.hits[rows].gather(1, best) @ torch.from_numpy(DISCOUNTS[: best.shape[1]]).float()
        return torch.zeros(len(examples.useful)).masked_scatter(examples.useful, gains)


def learn(blend: Blend, examples: Examples, trainer: Trainer, is_trained: bool) -> Tensor:
    """Train from the blend's present weights. Returns each request's DCG@10 by a member that is blind to it."""
    learner = BlendLearner(blend, examples, trainer, is_trained)
    if learner.steps:
        trainer.train_briefly(learner)
    return learner.blind_gains()
