"""Tempo: a causal transformer that reads the gaps between events, and the gap to the request.

Time enters as embeddings of log-bucketed gaps and as an attention bias by gap, as in HSTU (Zhai et al., ICML 2024).
The request time is hidden from a share of training targets, so the same weights make lists ahead of time.
A request's context is embedded and hidden in the same way.
"""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ensue.data.clock import DAY, HOUR, SECOND
from ensue.data.context import context_grid
from ensue.data.events import Events
from ensue.data.past import Past
from ensue.data.task import Task
from ensue.models.settings import Span
from ensue.models.transformer.learner import SequenceLearner
from ensue.models.transformer.sequences import Sequences, Tokens
from ensue.models.transformer.settings import SequenceSettings
from ensue.nn import kernels
from ensue.nn.attention import GAP_BUCKETS, Packing, gap_buckets
from ensue.nn.transformer import Transformer

_NO_GAP = GAP_BUCKETS  # the row for a gap that does not exist or is not known
_FEWEST_GAPS = 20  # a bucket with fewer training gaps is not trusted
# Rows of the one table of time features: the gap before, the gap to the request, history length, hour, weekday.
_SIZES = (GAP_BUCKETS + 1, GAP_BUCKETS + 1, GAP_BUCKETS, 25, 8)
_FIRST_ROWS = np.cumsum((0, *_SIZES))


class TempoSettings(SequenceSettings):
    feed_forward: int = Field(128, ge=1, le=8192)
    request_time: bool = True  # false: never told when the next event happens
    request_dropout: float = Field(0.25, ge=0, lt=1)  # the share of training targets whose time is hidden
    gap_embedding: bool = True
    gap_attention: bool = True
    calendar: bool = False  # the request's hour and weekday
    gated: bool = True

    space = SequenceSettings.space | {"calendar": (False, True), "request_dropout": Span(0.05, 0.5)}


class Tempo(SequenceLearner):
    name = "tempo"
    settings_type = TempoSettings
    reads = ("context",)
    settings: TempoSettings
    trusted: Tensor

    def __init__(self, settings: TempoSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.uses_request_time = settings.request_time and task.clock
        context_sizes = [len(column.values) + 1 for column in task.feedback.context]
        self._context_rows = np.cumsum([sum(_SIZES), *context_sizes])
        self.features = nn.Parameter(torch.zeros(int(self._context_rows[-1]), settings.dim))
        sizes = settings.dim, settings.layers, settings.heads, settings.feed_forward
        gaps = settings.gap_attention and task.clock
        self.transformer = Transformer(*sizes, settings.dropout, settings.gated, settings.max_length, gaps)
        self.register_buffer("trusted", torch.arange(GAP_BUCKETS))

    def refresh(self, events: Events) -> None:
        """A gap unlike those in training is read as the nearest that was trained."""
        super().refresh(events)
        sequences = Sequences.of_events(events.some_users(), self.task.ties_together)
        firsts = sequences.offsets[1:-1]
        inner = np.ones(len(sequences.step_times) + 1, dtype=bool)
        inner[firsts] = False
        gaps = np.diff(sequences.step_times)[inner[1:-1]]
        buckets = torch.from_numpy(gap_buckets(gaps[:: 1 + len(gaps) // 1_000_000] / SECOND))
        common = torch.nonzero(buckets.bincount(minlength=GAP_BUCKETS) >= _FEWEST_GAPS)[:, 0]
        if len(common):
            self.trusted = common[(torch.arange(GAP_BUCKETS)[:, None] - common).abs().argmin(1)].to(self.device)

    def last_states(self, past: Past) -> Tensor:
        """In one kernel, which does what `Tokens.of_requests`, `context` and `encode` do."""
        network = self.memo("kernel", self._kernel_arguments) if kernels.enabled() else None
        if network is None:
            return super().last_states(past)
        history = past.history(None if self.task.ties_together else self.settings.max_length + 1)
        feedback = self.task.feedback
        kinds = context = profiles = None
        if feedback.fields and self.feedback is not None and len(history.items):
            kinds = self.feedback.rows(history.fields)
        if feedback.context:
            parts = (history.fields, len(history.items)), (past.context, len(past))
            context = (
                np.concatenate([context_grid(feedback.context, *part) for part in parts]) + self._context_rows[:-1]
            )
        if self.task.user_features:
            profiles = self._profiles(past.user, past.user_attributes)
        requests = history.items, history.times, history.offsets, past.lengths, past.time, len(past), past.ahead
        alike = past.hidden is not None  # an explanation leaves out one event after another
        further = profiles, kinds, len(feedback.fields), context, len(feedback.context)
        vectors, _ = self.index(past.item_attributes).arrays
        states = np.empty((len(past), self.settings.dim), dtype=np.float32)
        kernels.call("tempo_states", *requests, alike, *further, vectors, len(vectors), *network, states)
        return torch.from_numpy(states)

    def _kernel_arguments(self) -> tuple[Any, ...] | None:
        is_plain = self.features.is_cpu and self.features.dtype == torch.float32
        if self.training or not is_plain or not self.transformer.suits_kernel:
            return None
        feedback = None if self.feedback is None else torch.cat(list(self.feedback.by_field))
        norm = torch.cat([self.input_norm.weight, self.input_norm.bias])
        reads_gaps = self.settings.gap_embedding and self.task.clock
        flags = self.task.ties_together, self.uses_request_time, reads_gaps, self.settings.calendar
        arguments = (
            feedback,
            self.start,
            self.features,
            norm,
            self.trusted,
            *flags,
            *self.transformer.kernel_arguments(),
        )
        return tuple(each.detach().numpy() if isinstance(each, Tensor) else each for each in arguments)

    def _context_codes(self, tokens: Tokens) -> np.ndarray:
        """In training, some tokens lose all their context and some a part."""
        codes = context_grid(self.task.feedback.context, tokens.context, len(tokens))
        if self.training:
            share = self.settings.request_dropout
            codes *= ((torch.rand(len(codes), 1) >= share) & (torch.rand(codes.shape) >= share / 4)).numpy()
        return codes

    def context(self, tokens: Tokens, ahead: bool) -> tuple[Tensor, Packing]:
        told = np.full(len(tokens), self.uses_request_time)
        if self.training:
            told &= torch.rand(len(tokens)).numpy() >= self.settings.request_dropout
        elif ahead:
            told[tokens.offsets[1:] - 1] = False
        wait = np.where(told, tokens.request_time - tokens.time, 0)

        amounts = np.stack([tokens.gap / SECOND, wait / SECOND, tokens.earlier], axis=1)
        rows = gap_buckets(amounts)
        if not self.training:
            rows[:, :2] = self.memo("trusted", lambda: self.trusted.cpu().numpy())[rows[:, :2]]
        reads_gaps = self.settings.gap_embedding and self.task.clock
        rows[~(reads_gaps & (tokens.gap >= 0)), 0] = _NO_GAP
        rows[~(reads_gaps & told & (tokens.earlier > 0)), 1] = _NO_GAP
        if self.settings.calendar:
            clock = np.stack([tokens.request_time // HOUR % 24, tokens.request_time // DAY % 7], axis=1)
            rows = np.concatenate([rows, (clock + 1) * told[:, None]], axis=1)
        rows += _FIRST_ROWS[: rows.shape[1]]
        if self.task.feedback.context:
            rows = np.concatenate([rows, self._context_codes(tokens) + self._context_rows[:-1]], axis=1)

        elapsed = tokens.time - tokens.time[tokens.offsets[tokens.window]]
        packing = Packing(*map(self.tensor, (tokens.offsets, (elapsed + wait) / SECOND, elapsed / SECOND)))
        features = self.features if torch.is_grad_enabled() else self.features.detach()  # which takes a faster path
        return nn.functional.embedding_bag(self.tensor(rows), features, mode="sum"), packing
