"""ReSeq (Zheng, Hou, Zhao, Song and Zhu, "Reciprocal Sequential Recommendation", RecSys 2023).

Both parties to a match choose. Each person has an active and a passive role, encoded from their past partners. The
macro score is one dot product for each direction of choice; the micro score compares the two histories step by step,
and teaches the macro score during training.

Departures under every preset: all histories end at the time of the match, for partners and negatives alike, and an
empty history is CLS alone. The defaults are also smaller than the paper's, and add the extensions in `settings`.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ensue.data.events import SIDES, Events, Side, other
from ensue.data.filters import eligible_items
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.task import Task
from ensue.models.base import Batches, Learner
from ensue.models.memory import BYTES_PER_WEIGHT, require_memory
from ensue.models.papers.reseq.cache import EmbeddingCache, history_hashes
from ensue.models.papers.reseq.choice import Choice, MicroMatch, People
from ensue.models.papers.reseq.context import Context, Signals, clock_signals, gap_buckets, partner_signals
from ensue.models.papers.reseq.examples import Batch, Examples, Requests
from ensue.models.papers.reseq.packing import Packed, pick
from ensue.models.papers.reseq.settings import ReSeqSettings
from ensue.models.vectors import encode_every_user
from ensue.nn.precision import mixed_precision
from ensue.nn.tables import IdTable

_MATCHES_SEEN = 200_000  # in a whole fit with the defaults
_MOST_EPOCHS = 30
_MICRO_STEPS = 200_000  # history steps of the pairs that are rescored at once


class ReSeq(Learner):
    name = "reseq"
    settings_type = ReSeqSettings
    serves_both_sides = True
    settings: ReSeqSettings

    def __init__(self, settings: ReSeqSettings, task: Task) -> None:
        super().__init__(settings, task)
        sizes: dict[Side, int] = {task.side: task.n_users, other(task.side): task.n_items}
        self.user_chooses, self.item_chooses = (Choice(settings, side, sizes) for side in SIDES)
        # This model names the sides as the log does, but callers expect a table's side to be relative to the task.
        for table in self.modules():
            if isinstance(table, IdTable) and task.side == "item":
                table.side = other(table.side)
        self.micro = MicroMatch(settings)
        self.contexts = nn.ModuleDict({side: Context(settings.dim) for side in SIDES})
        self.uses_request_time = settings.clock and task.clock

    @classmethod
    def sized(cls, settings: ReSeqSettings, events: Events, task: Task) -> ReSeqSettings:
        people = task.n_users + task.n_items
        weights = 2 * people * max(settings.dim, settings.factors or 0)
        require_memory(cls.name, BYTES_PER_WEIGHT * weights, "Lower dim, fit on part of the log, or use transitions.")
        # Every step updates every embedding, so large populations take fewer, larger steps.
        by_events = np.clip(len(events) / 32, 32, 256)
        by_people = min(people / 128, 4096)
        batch_size = 2 ** round(math.log2(max(by_events, by_people)))
        epochs = int(np.clip(round(_MATCHES_SEEN / max(1, len(events))), 1, _MOST_EPOCHS))
        return settings.with_defaults(epochs=epochs, batch_size=batch_size)

    def choice(self, side: Side) -> Choice:
        return self.user_chooses if side == "user" else self.item_chooses

    def encode(self, side: Side, codes: np.ndarray, histories: Histories, micro: bool = False) -> People:
        """Both roles of some people of one side."""
        ids, packed = self.tensor(codes), Packed.of(histories, self.device)
        active = self.choice(side).choosers(ids, packed, micro)
        passive = self.choice(other(side)).chosen(ids, packed, micro)
        return People(active, passive)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Tables without a basis take the steps and decay that they would have behind one."""
        rate, decay, scale = self.settings.learning_rate, self.settings.weight_decay, self.settings.table_scale
        tables = self.user_chooses.tables() + self.item_chooses.tables()
        rest = [weight for weight in self.parameters() if all(weight is not table for table in tables)]
        groups: list[dict[str, Any]] = [
            {"params": tables, "lr": rate * scale, "weight_decay": decay / scale**2},
            {"params": rest},
        ]
        return [torch.optim.Adam(groups, lr=rate, weight_decay=decay, fused=True)]

    def batches(self, events: Events, rng: np.random.Generator) -> Batches:
        examples = Examples(events, self.settings, self.task)
        return Batches(examples.groups(rng), examples.batch)

    def loss(self, batch: Batch) -> tuple[Tensor, int]:
        matches = len(batch.requests[0].query_users)
        with mixed_precision(self.device, False):  # the encoders choose their own precision
            people = {side: self.encode(side, *batch.people[side], batch.micro) for side in SIDES}
            total, contexts = torch.zeros((), device=self.device), []
            for requests in batch.requests:
                asking = pick(people[requests.side].asking, requests.query_users)
                context = self.contexts[requests.side](asking, requests.signals)
                contexts.append(context)
                if self.settings.objective == "softmax":
                    total = total + self._softmax_loss(requests, asking, people[other(requests.side)].offered, context)
            if batch.micro or self.settings.objective == "pairwise":
                total = total + sum(self._margin_loss(side, people, batch, contexts) for side in SIDES)
        return total / matches, matches

    def _softmax_loss(self, requests: Requests, asking: Tensor, offered: Tensor, context: Tensor) -> Tensor:
        scores = (asking @ offered.T).gather(1, self.tensor(requests.candidates)) + context
        scores = scores.masked_fill(self.tensor(~requests.counted), -torch.inf)
        return -scores.log_softmax(1)[:, 0].sum()

    def _margin_loss(self, side: Side, people: dict[Side, People], batch: Batch, contexts: list[Tensor]) -> Tensor:
        """The paper's terms for the direction in which `side` chooses. A negative replaces either party."""
        settings = self.settings
        choosers, chosen, context_margins = [], [], []  # people are [pairs, (true, negative)]
        for requests, context in zip(batch.requests, contexts, strict=True):
            rows, negatives = _one_negative_each(requests)
            query_users = np.column_stack([requests.query_users[rows], requests.query_users[rows]])
            candidates = np.column_stack([requests.candidates[rows, 0], requests.candidates[rows, negatives]])
            choosers.append(query_users if requests.side == side else candidates)
            chosen.append(candidates if requests.side == side else query_users)
            context_margins.append(context[rows, 0] - context[rows, negatives])
        pairs = np.concatenate(choosers), np.concatenate(chosen)
        context_margin = torch.cat(context_margins) / 2  # a score has two directions, but only one context term
        active, passive = people[side].active, people[other(side)].passive

        macro = (pick(active.macro, pairs[0]) * pick(passive.macro, pairs[1])).sum(2)
        macro_margin = macro[:, 0] - macro[:, 1]
        loss = torch.zeros_like(macro_margin)
        if settings.objective == "pairwise":
            loss = softplus(-macro_margin - context_margin)
        if batch.micro:
            micro = self.micro(active, passive, *pairs)
            micro_margin = micro[:, 0] - micro[:, 1]
            loss = loss + settings.micro_weight * softplus(-micro_margin - context_margin)
            loss = loss + settings.distillation * (macro_margin - micro_margin.detach()).square()
        return loss.sum()

    def score_all(self, past: Past) -> Tensor:
        rescoring = self.settings.score == "micro"
        query_users = self._read(past, rescoring)
        context = self._context(past, query_users.asking)
        cache = self.memo(("embedding cache", past.side), self._new_cache)
        scores = cache.products(past, query_users.asking).add_(context)
        if rescoring:
            self._rescore(scores, past, self.tensor(eligible_items(past, self.task).mask), query_users, context)
        return scores

    def vectors(self, events: Events, side: Side) -> Tensor:
        """The product of a user's and an item's is the macro score, without the context term."""
        if side == "user":
            return encode_every_user(events, lambda past: self._read(past).asking)
        return encode_every_user(events.swapped(), lambda past: self._read(past).offered)

    def _new_cache(self) -> EmbeddingCache:
        return EmbeddingCache(lambda past: self._read(past).offered, 2 * self.settings.dim, self.device)

    def _read(self, past: Past, micro: bool = False) -> People:
        return self.encode(past.side, past.user, past.history(self.settings.max_length), micro)

    def _context(self, past: Past, asking: Tensor) -> Tensor:
        gaps = clock = partners = None
        if self.uses_request_time:
            gaps = gap_buckets(past)
            clock = clock_signals(past.activity())
        if self.settings.past_partners and self.task.repeats:
            partners = partner_signals(past, None)
        return self.contexts[past.side](asking, Signals((len(past), past.n_items), gaps, clock, partners))

    def micro_scores(self, past: Past, query_users: People, rows: np.ndarray, items: np.ndarray) -> Tensor:
        """The micro score of each (request, candidate), over both directions of choice."""
        keys = history_hashes(past, rows, items) + items.astype(np.uint64)
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        offered = self._read(past.mirror(rows[first], items[first]), micro=True)
        query_user_likes = self.micro(query_users.active, offered.passive, rows, index)
        candidate_likes = self.micro(offered.active, query_users.passive, index, rows)
        return query_user_likes + candidate_likes

    def _rescore(self, scores: Tensor, past: Past, eligible: Tensor, query_users: People, context: Tensor) -> None:
        """Order each request's short list by micro score, in place. The list stays above all other candidates."""
        best, items = scores.masked_fill(~eligible, -torch.inf).topk(min(self.settings.shortlist, past.n_items))
        rows, places = best.isfinite().nonzero(as_tuple=True)
        items = items[rows, places]
        rescored = torch.full_like(best, torch.inf)
        size = max(1, _MICRO_STEPS // self.settings.max_length)
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            micro = self.micro_scores(past, query_users, rows[part].cpu().numpy(), items[part].cpu().numpy())
            rescored[rows[part], places[part]] = micro + context[rows[part], items[part]]
        lift = best[:, 0] - rescored.amin(1)
        scores[rows, items] = rescored[rows, places] + lift[rows]


def _one_negative_each(requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    """(rows, columns) of one negative for each request, where it counts. Requests that share negatives take turns."""
    rows = np.arange(len(requests.query_users))
    columns = 1 + rows % (requests.candidates.shape[1] - 1)
    counted = requests.counted[rows, columns]
    return rows[counted], columns[counted]
