"""A model of your own: it scores an item against the user's last one. Try it with --plugin last_item.py."""

import numpy as np
from pydantic import Field
from torch import Tensor

from ensue.models import (
    Batches,
    Events,
    IdTable,
    Learner,
    LearnerSettings,
    Past,
    Task,
    Timeline,
    by_code,
    shuffled_groups,
    softmax_loss,
)


class LastItemSettings(LearnerSettings):
    dim: int = Field(32, ge=1, le=1024)

    space = {"dim": (16, 32, 64)}  # what `ensue tune` searches


class LastItem(Learner):
    name = "lastitem"
    settings_type = LastItemSettings

    def __init__(self, settings: LastItemSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.before = IdTable("item", task.n_items, settings.dim, std=0.1)
        self.after = IdTable("item", task.n_items, settings.dim, std=0.1)

    def query(self, past: Past) -> Tensor:
        history = past.history(1)
        last_items = history.padded(history.items, 1, "right")[:, 0]
        return self.before(self.tensor(last_items))

    def score_all(self, past: Past) -> Tensor:
        return by_code(self.query(past) @ self.after.weight.T, past.n_items)

    def batches(self, events: Events, rng: np.random.Generator) -> Batches:
        def build(positions: np.ndarray, rng: np.random.Generator) -> tuple[Past, np.ndarray]:
            past = Timeline.of(events).before(events, positions, self.task.ties_together)
            return past, events.item[positions]

        return Batches(shuffled_groups(np.arange(len(events)), 512, rng), build)

    def loss(self, batch: tuple[Past, np.ndarray]) -> tuple[Tensor, int]:
        past, targets = batch
        rows = self.after.rows(self.tensor(targets))
        return softmax_loss(self.query(past), self.after.weight, rows), len(past)
