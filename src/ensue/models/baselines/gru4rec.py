"""GRU4Rec (Hidasi et al., ICLR 2016), with the full softmax and the shared embeddings of its later versions."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ensue.models import (
    Batches,
    Dropout,
    Events,
    Examples,
    Histories,
    IdTable,
    Learner,
    LearnerSettings,
    Past,
    Span,
    Task,
    Windows,
    by_code,
    softmax_loss,
)

_TARGETS_SEEN = 10_000_000  # at most, in a whole fit with the defaults


class GRU4RecSettings(LearnerSettings):
    dim: int = Field(64, ge=1, le=1024)
    max_length: int = Field(30, ge=1, le=4096)
    dropout: float = Field(0.3, ge=0, lt=1)
    weight_decay: float = Field(0.1, ge=0)  # AdamW
    batch_size: int = Field(2048, ge=1)  # in targets

    space = {"dim": (32, 64, 128), "dropout": Span(0.0, 0.6), "learning_rate": Span(0.002, 0.03, log=True)}


class GRU4Rec(Learner):
    name = "gru4rec"
    settings_type = GRU4RecSettings

    def __init__(self, settings: GRU4RecSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.items = IdTable("item", task.n_items, settings.dim, std=0.05)
        self.biases = IdTable("item", task.n_items, 1, std=0)
        self.gru = nn.GRU(settings.dim, settings.dim)
        self.output = nn.Linear(settings.dim, settings.dim)
        self.dropout = Dropout(settings.dropout)

    @classmethod
    def sized(cls, settings: GRU4RecSettings, events: Events, task: Task) -> GRU4RecSettings:
        epochs = np.clip(_TARGETS_SEEN // len(events), 2, 20)
        return settings.with_defaults(epochs=int(epochs), batch_size=int(np.clip(len(events) // 50, 64, 2048)))

    def queries(self, histories: Histories, rows: np.ndarray, lengths: np.ndarray) -> Tensor:
        """For each of `rows`, the state after the first `lengths` events of that history."""
        width = max(1, histories.lengths.max())
        inputs = self.items(self.tensor(histories.padded(histories.items, width, "left").T.copy()))
        states, _ = self.gru(self.dropout(inputs))
        states = nn.functional.pad(states, (0, 0, 0, 0, 1, 0))  # the state before any event
        picked = states.flatten(0, 1).index_select(0, self.tensor(lengths * len(histories.lengths) + rows))
        return self.output(picked)

    def score_all(self, past: Past) -> Tensor:
        history = past.history(self.settings.max_length)
        history = history.where((history.items >= 0) & (history.items < self.task.n_items))
        queries = self.queries(history, np.arange(len(past)), history.lengths)
        return by_code(queries @ self.items.weight.T + self.biases.weight.T, past.n_items)

    def batches(self, events: Events, rng: np.random.Generator) -> Batches:
        length = self.settings.max_length
        windows = Windows(events, length, length, self.task.ties_together, rng)

        def build(group: np.ndarray, rng: np.random.Generator) -> tuple[Examples, Tensor]:
            examples = windows.examples(group)
            return examples, self.items.rows(self.tensor(events.item[examples.targets]))

        return Batches(windows.groups(self.settings.batch_size, rng), build)

    def loss(self, batch: tuple[Examples, Tensor]) -> tuple[Tensor, int]:
        examples, targets = batch
        lengths = examples.prefixes.lengths[examples.prefix_of_target]
        queries = self.queries(examples.histories, examples.window_of_target, lengths)
        return softmax_loss(queries, self.items.weight, targets, self.biases.weight[:, 0]), len(targets)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        rate = self.settings.learning_rate
        return [torch.optim.AdamW(self.parameters(), rate, weight_decay=self.settings.weight_decay, fused=True)]
