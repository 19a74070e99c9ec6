"""Training and scoring of a next-step transformer. A subclass says what a token's input is."""

import math
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ensue.core.clock import LATEST
from ensue.core.events import Events
from ensue.core.past import Past
from ensue.core.task import Task
from ensue.models.base import Batches, Learner
from ensue.models.sequential.sequences import Sequences, Tokens
from ensue.models.sequential.targets import Sample, WindowBatch
from ensue.models.settings import LearnerSettings, Settings, Span
from ensue.nn.attention import Packing
from ensue.nn.coarse import CoarseTable
from ensue.nn.dropout import Dropout
from ensue.nn.softmax import Masks, log_partition
from ensue.nn.tables import IdTable, by_code
from ensue.nn.transformer import Transformer

_MOST_TARGETS, _MOST_EPOCHS = 30e6, 20  # of a default fit
_FULL_SOFTMAX_ITEMS = 8000
_SPARSE_ITEMS = 50_000
_CACHED_TOKENS = 12_000
_ROW_MULTIPLE = 128  # matrix kernels are built for each shape, so batches come in few shapes


class SequenceSettings(LearnerSettings):
    dim: int = Field(64, ge=2, le=1024)
    layers: int = Field(2, ge=1, le=16)
    heads: int = Field(2, ge=1, le=32)
    feed_forward: int = Field(64, ge=1, le=8192)
    max_length: int = Field(200, ge=1, le=4096)
    dropout: float = Field(0.2, ge=0, lt=1)
    item_dropout: float = Field(0.02, ge=0, lt=1)  # the share of inputs that are read as an unknown item
    weight_decay: float = Field(0.1, ge=0)
    batch_size: int = Field(4096, ge=1)  # in targets
    negatives: int = Field(0, ge=0)  # shared by a batch; 0 is the full softmax

    space = {
        "dim": (32, 64, 128),
        "layers": (1, 2, 3),
        "dropout": Span(0.0, 0.6),
        "weight_decay": Span(0.01, 1.0, log=True),
        "learning_rate": Span(0.002, 0.02, log=True),
    }

    @model_validator(mode="after")
    def _heads_divide_dim(self) -> Self:
        if self.dim % self.heads:
            raise ValueError("dim must be a multiple of heads")
        return self


class SequenceLearner(Learner):
    settings: SequenceSettings
    transformer: Transformer
    bfloat16_on_cpu = True

    def __init__(self, settings: SequenceSettings, task: Task) -> None:
        super().__init__(settings, task)
        sparse = settings.negatives > 0 and task.n_items > _SPARSE_ITEMS
        # Smaller rows are all swept one way by Adam's first steps, and take many epochs to come apart again.
        self.items = IdTable("item", task.n_items, settings.dim, std=0.5 / settings.dim**0.5, sparse=sparse)
        self.item_bias = IdTable("item", task.n_items, 1, std=0.0, sparse=sparse)
        self.start = nn.Parameter(torch.randn(settings.dim) * 0.02)
        self.input_norm, self.dropout = nn.LayerNorm(settings.dim), Dropout(settings.dropout)

    @classmethod
    def sized(cls, settings: Settings, events: Events, task: Task) -> Settings:
        count = len(events)
        return settings.with_defaults(
            epochs=int(np.clip(_MOST_TARGETS / count, 1, _MOST_EPOCHS)),
            batch_size=int(np.clip(2 ** round(math.log2(count / 40)), 128, 4096)),
            dropout=round(float(np.interp(math.log(count / events.n_items), np.log([10, 250]), [0.5, 0.1])), 2),
            negatives=0 if events.n_items <= _FULL_SOFTMAX_ITEMS else 2048,
        )

    def context(self, tokens: Tokens, ahead: bool) -> tuple[Tensor, Packing]:
        """What is added to each token's items, [tokens, dim], and how attention sees the tokens."""
        raise NotImplementedError

    def encode(self, tokens: Tokens, ahead: bool = False, last_only: bool = False) -> Tensor:
        """The state of each token, or of each window's last. In training, filler rows follow the tokens."""
        codes, sizes = self.tensor(tokens.items), self.tensor(tokens.sizes)
        if self.training:
            codes = torch.where(torch.rand(len(codes), device=self.device) < self.settings.item_dropout, -1, codes)
        added, packing = self.context(tokens, ahead)
        read = self.items(codes)
        owner = self.tensor(np.repeat(np.arange(len(tokens)), tokens.sizes))
        if self.task.ties_together:
            read = read * sizes.rsqrt()[owner, None]
        x = torch.addcmul(added, (sizes == 0)[:, None], self.start).index_add(0, owner, read)
        if self.training:
            x = nn.functional.pad(x, (0, 0, 0, -len(x) % _ROW_MULTIPLE))
        return self.transformer(self.dropout(self.input_norm(x)), packing, last_only)

    def score_all(self, past: Past, eligible: Tensor) -> Tensor:
        states = self._states(past)
        if CoarseTable.pays(states, self.items.weight):
            table = self.memo("coarse", lambda: CoarseTable(self.items, self.item_bias.weight[:, 0]))
            return table.scores(states, eligible)
        return by_code(torch.addmm(self.item_bias.weight.T, states, self.items.weight.T), past.n_items)

    def _states(self, past: Past) -> Tensor:
        """Each request's last state. On a CPU, few enough are encoded at a time to stay in the cache."""
        length = self.settings.max_length
        if len(past) > 1 and self.device.type == "cpu" and np.minimum(past.lengths, length).sum() > _CACHED_TOKENS:
            return torch.cat([self._states(past.take(rows)) for rows in np.array_split(np.arange(len(past)), 2)])
        return self.encode(Tokens.of_requests(past, length, self.task.ties_together), past.ahead, last_only=True)

    def catch_up_batches(self, events: Events, rng: np.random.Generator) -> Batches:
        """The latest quarter of the log holds what is new, and the rest keeps the model from forgetting."""
        return self.batches(events, rng, stressed_from=int(events.time[len(events) * 3 // 4]))

    def batches(self, events: Events, rng: np.random.Generator, stressed_from: int = LATEST + 1) -> Batches:
        settings, sequences = self.settings, Sequences.of_events(events, self.task.ties_together)
        windows = sequences.windows(settings.max_length, rng)
        tokens = np.cumsum(windows[:, 2])
        steps = math.ceil(len(events) / settings.batch_size)
        cuts = np.searchsorted(tokens, np.arange(1, steps) * tokens[-1] / steps, side="right")

        def build(group: np.ndarray, rng: np.random.Generator) -> WindowBatch:
            sample = Sample.draw(events, settings.negatives, rng) if settings.negatives else None
            return WindowBatch.of(sequences, group, self.task.repeats, sample, stressed_from)

        return Batches([group for group in np.split(windows, cuts) if len(group)], build)

    def loss(self, batch: WindowBatch) -> tuple[Tensor, int]:
        """Cross-entropy among the items that could be offered: without repeats, a user's own are left out."""
        states, targets = self.encode(batch.tokens), self.tensor(batch.targets)
        queries = states.index_select(0, self.tensor(batch.token_of_target))
        logits = (queries * self.items(targets)).sum(1) + self.item_bias(targets)[:, 0]
        if batch.sample:
            partition = self._sampled_partition(batch, batch.sample, queries, logits)
        else:
            weights = self.tensor(np.bincount(batch.token_of_target, batch.weights, len(states))).float()
            masks = self._masks(batch.own_items + 1, batch.own_starts, batch.own_ends, len(states))
            table, bias = self.items.weight, self.item_bias.weight[:, 0]
            partition = log_partition(states, table, bias, weights, masks=None if self.task.repeats else masks)
        return (partition - (logits * self.tensor(batch.weights)).sum()) / max(1.0, float(batch.weights.sum())), len(
            targets
        )

    def _sampled_partition(self, batch: WindowBatch, sample: Sample, queries: Tensor, logits: Tensor) -> Tensor:
        """Each target's own logit, plus an estimate of the rest of the catalogue from the shared negatives."""
        spare_rows, spare_columns = -len(queries) % _ROW_MULTIPLE, -len(sample.items) % _ROW_MULTIPLE
        items = self.tensor(np.pad(sample.items, (0, spare_columns)))
        bias = self.item_bias(items)[:, 0] + self.tensor(
            np.pad(sample.log_weights, (0, spare_columns), constant_values=-1e9)
        )
        starts = batch.target_places if self.task.repeats else batch.own_starts[batch.token_of_target]
        masks = self._masks(
            sample.columns_of(batch.own_items), starts, batch.target_places + 1, len(queries) + spare_rows
        )
        weights, logits = (nn.functional.pad(each, (0, spare_rows)) for each in (self.tensor(batch.weights), logits))
        queries = nn.functional.pad(queries, (0, 0, 0, spare_rows))
        return log_partition(queries, self.items(items), bias, weights, logits, masks)

    def _masks(self, columns: np.ndarray, starts: np.ndarray, ends: np.ndarray, rows: int) -> Masks:
        filler = np.zeros(rows - len(starts), dtype=np.int64)
        return Masks(self.tensor(columns), self.tensor(np.append(starts, filler)), self.tensor(np.append(ends, filler)))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        tables = [self.items.weight, self.item_bias.weight] if self.items.sparse else []
        dense = {name: each for name, each in self.named_parameters() if all(each is not table for table in tables)}
        decayed = {name for name, each in dense.items() if each.dim() > 1 and "bias" not in name}
        groups = [
            {"params": [each for name, each in dense.items() if name in decayed], "weight_decay": decay},
            {"params": [each for name, each in dense.items() if name not in decayed], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, lr=rate, betas=(0.9, 0.98), fused=True)
        return [optimizer, torch.optim.SparseAdam(tables, lr=rate)] if tables else [optimizer]
