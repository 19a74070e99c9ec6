"""What every model is. A model scores; it does not filter, sort, or know of external ids and files."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ensue.core.events import Events, Side
from ensue.core.past import Past
from ensue.core.task import Task
from ensue.models.settings import LearnerSettings, Settings
from ensue.nn.tables import IdTable

T = TypeVar("T")
REGISTRY: dict[str, type["Model"]] = {}


class Model(nn.Module):
    """A subclass with a `name` is registered. Its parameters and buffers are what the model file holds."""

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    serves_both_sides: ClassVar[bool] = False  # otherwise a second copy is fitted on the swapped log
    uses_request_time: bool = False  # whether scores read the gap between the user's last event and the request

    def __init_subclass__(cls) -> None:
        if "name" in cls.__dict__:
            REGISTRY[cls.name] = cls

    def __init__(self, settings: Any, task: Task) -> None:
        """Build the network from the settings and sizes alone: loading a file has nothing else."""
        super().__init__()
        self.settings, self.task = settings, task
        self._memos: dict[Hashable, Any] = {}

    @classmethod
    def sized(cls, settings: Any, events: Events, task: Task) -> Settings:
        """The settings, with defaults adapted to the size and shape of the training log."""
        return settings

    def refresh(self, events: Events) -> None:
        """Rebuild the buffers that scoring needs, from the fitted events and the current weights."""

    def score_all(self, past: Past, eligible: Tensor) -> Tensor:
        """Finite float32 scores [requests, past.n_items], as a tensor that the caller may overwrite.

        Only scores where `eligible` is true are read, so a model that rescores a short list can draw it from there.
        """
        raise NotImplementedError

    def shares(self, past: Past, eligible: Tensor) -> dict[str, Tensor]:
        """For explanations: how much each named signal raises each score. A simple model is its own one signal."""
        scores = self.score_all(past, eligible).cpu()
        return {self.name: scores - self.baseline(scores, eligible)}

    def baseline(self, scores: Tensor, eligible: Tensor) -> Tensor:
        """For explanations: [requests, 1], the level from which scores count, since a whole row may shift."""
        return (scores * eligible).sum(1, keepdim=True) / eligible.sum(1, keepdim=True).clamp(min=1)

    def submodels(self) -> list["Model"]:
        """The models inside this one that are fitted on their own."""
        return []

    def grow(self, events: Events) -> None:
        """Count the ids of `events` as fitted."""
        sizes = max(self.task.n_users, events.n_users), max(self.task.n_items, events.n_items)
        self.task = replace(self.task, n_users=sizes[0], n_items=sizes[1])

    def memo(self, key: Hashable, build: Callable[[], T]) -> T:
        """A value computed once for scoring. Every change of mode, as after training or loading, drops it."""
        if key not in self._memos:
            self._memos[key] = build()
        return self._memos[key]

    def train(self, mode: bool = True) -> Self:
        self._memos = {}
        return super().train(mode)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Like `load_state_dict`, but buffers take the stored size, which depends on the log."""
        for path in self.state_dict().keys() & weights.keys() & dict(self.named_buffers()).keys():
            owner, _, name = path.rpartition(".")
            setattr(self.get_submodule(owner), name, weights[path].to(self.get_buffer(path)))
        self.load_state_dict(weights)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.memo("device", lambda: next(self.parameters(), torch.empty(0)).device)

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on this model's device; integers become int64."""
        tensor = torch.from_numpy(array.astype(np.int64, copy=False) if array.dtype.kind in "iu" else array)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)


@dataclass(frozen=True)
class Batches:
    """One epoch. Batches are built on demand, so that each process builds only its own."""

    groups: Sequence[np.ndarray]  # the examples of each step, in any numbering that `build` understands
    build: Callable[[np.ndarray, np.random.Generator], Any]


class Learner(Model):
    """A model with trained weights. Randomness comes from the given generator or from torch's own."""

    settings_type: ClassVar[type[Settings]] = LearnerSettings
    bfloat16_on_cpu: ClassVar[bool] = False  # whether `loss` gains from autocast where the processor has it natively

    def batches(self, events: Events, rng: np.random.Generator) -> Batches:
        """One shuffled epoch over `events`. Keep what all epochs share in `events.derived`."""
        raise NotImplementedError

    def catch_up_batches(self, events: Events, rng: np.random.Generator) -> Batches:
        """One epoch for weights that are trained already. A model may lean toward the latest events here."""
        return self.batches(events, rng)

    def loss(self, batch: Any) -> tuple[Tensor, int]:
        """The loss of a batch, and how many real targets it holds."""
        raise NotImplementedError

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.parameters(), lr=self.settings.learning_rate, fused=True)]

    def before_step(self) -> None:
        """Called between the backward pass and the optimisers' step."""

    def grow(self, events: Events) -> None:
        super().grow(events)
        for table in self.modules():
            if isinstance(table, IdTable):
                table.grow(self.task.n_users if table.side == "user" else self.task.n_items)

    def forget(self, side: Side, codes: np.ndarray) -> None:
        """Erase the own weights of some ids. `side` is as this model sees it."""
        for table in self.modules():
            if isinstance(table, IdTable) and table.side == side:
                table.forget(self.tensor(codes))
        self._memos = {}


def unique_models(models: Mapping[Side, Model]) -> dict[Side, Model]:
    """Each model once, under the side from which it sees the log."""
    return {side: model for side, model in models.items() if side == "user" or not model.serves_both_sides}


def shuffled_groups(examples: np.ndarray, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The examples in random order, in near-equal groups of at most `size`."""
    return np.array_split(rng.permutation(examples), -(-len(examples) // size)) if len(examples) else []
