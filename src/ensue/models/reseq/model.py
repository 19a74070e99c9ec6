"""ReSeq (Zheng, Hou, Zhao, Song and Zhu, "Reciprocal Sequential Recommendation", RecSys 2023).

Both parties to a match choose. Each person has an active and a passive role, encoded from their past partners. The
macro score is one dot product for each direction of choice; the micro score compares the two histories step by step,
and teaches the macro score during training.

Departures under every preset: all histories end at the time of the match, for partners and negatives alike, and an
empty history is CLS alone. The defaults are also smaller than the paper's, and add the extensions in `settings`.
"""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ensue.core.events import Events, Side, other
from ensue.core.histories import Histories
from ensue.core.past import Past
from ensue.core.task import Task
from ensue.errors import EnsueError
from ensue.models.base import Batches, Learner
from ensue.models.reseq.choice import Choice, MicroMatch, People
from ensue.models.reseq.context import Context, Signals, clock_signals, gap_buckets, meetings
from ensue.models.reseq.examples import Batch, Examples
from ensue.models.reseq.gallery import Gallery, stamps_of
from ensue.models.reseq.packing import Packed, pick
from ensue.models.reseq.settings import ReSeqSettings
from ensue.nn.precision import mixed_precision
from ensue.nn.tables import IdTable

_SIDES: tuple[Literal["user"], Literal["item"]] = ("user", "item")
_MATCHES_SEEN = 200_000  # in a whole fit with the defaults
_MOST_EPOCHS = 30
_MOST_WEIGHTS = 400_000_000  # with gradients and Adam's moments, 6.4 GB
_MICRO_STEPS = 200_000  # history steps of the pairs that are rescored at once


class ReSeq(Learner):
    name = "reseq"
    settings_type = ReSeqSettings
    serves_both_sides = True
    settings: ReSeqSettings

    def __init__(self, settings: ReSeqSettings, task: Task) -> None:
        super().__init__(settings, task)
        sizes: dict[Side, int] = {task.side: task.n_users, other(task.side): task.n_items}
        self.user_chooses, self.item_chooses = (Choice(settings, side, sizes) for side in _SIDES)
        for table in self.modules():  # inside, sides are the log's own; a table's is as the model's caller sees it
            if isinstance(table, IdTable) and task.side == "item":
                table.side = other(table.side)
        self.micro = MicroMatch(settings)
        self.contexts = nn.ModuleDict({side: Context(settings.dim) for side in _SIDES})
        self.uses_request_time = settings.clock and task.clock

    @classmethod
    def sized(cls, settings: ReSeqSettings, events: Events, task: Task) -> ReSeqSettings:
        people = task.n_users + task.n_items
        if 2 * people * max(settings.dim, settings.factors or 0) > _MOST_WEIGHTS:
            raise EnsueError(
                f"reseq cannot hold embeddings for {people:,} users and items in memory. "
                "Lower dim, keep part of the log with --where, or use --model transitions."
            )
        # Every step updates every embedding, so large populations take fewer, larger steps.
        batch_size = 2 ** round(math.log2(max(min(256, len(events) / 32), 32, min(4096, people / 128))))
        epochs = min(_MOST_EPOCHS, max(1, round(_MATCHES_SEEN / max(1, len(events)))))
        return settings.with_defaults(epochs=epochs, batch_size=batch_size)

    def choice(self, side: Side) -> Choice:
        return self.user_chooses if side == "user" else self.item_chooses

    def encode(self, side: Side, codes: np.ndarray, histories: Histories, micro: bool = False) -> People:
        """Both roles of some people of one side."""
        given = self.tensor(codes), Packed.of(histories, self.device), micro
        return People(self.choice(side).choosers(*given), self.choice(other(side)).chosen(*given))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        return [torch.optim.Adam(self.parameters(), lr=rate, weight_decay=decay, fused=True)]

    def batches(self, events: Events, rng: np.random.Generator) -> Batches:
        examples = Examples(events, self.settings, self.task)
        return Batches(examples.groups(rng), examples.batch)

    def loss(self, batch: Batch) -> tuple[Tensor, int]:
        settings, matches = self.settings, len(batch.rounds[0].askers)
        with mixed_precision(self.device, False):  # the encoders choose their own precision
            people = {side: self.encode(side, *batch.people[side], batch.micro) for side in _SIDES}
            total, contexts = torch.zeros((), device=self.device), []
            for each in batch.rounds:
                asking = pick(people[each.side].asking, each.askers)
                contexts.append(self.contexts[each.side](asking, each.signals))
                if settings.objective == "softmax":
                    products = asking @ people[other(each.side)].offered.T
                    scores = products.gather(1, self.tensor(each.candidates)) + contexts[-1]
                    total = (
                        total - scores.masked_fill(self.tensor(~each.counted), -torch.inf).log_softmax(1)[:, 0].sum()
                    )
            if batch.micro or settings.objective == "pairwise":
                total = total + sum(self._margin_loss(side, people, batch, contexts) for side in _SIDES)
        return total / matches, matches

    def _margin_loss(self, side: Side, people: dict[Side, People], batch: Batch, contexts: list[Tensor]) -> Tensor:
        """The paper's terms for one direction of choice, in which each round's negative replaces one role."""
        settings, pairs, leads = self.settings, [], []
        for each, context in zip(batch.rounds, contexts, strict=True):
            columns = 1 + np.arange(len(each.askers)) % (each.candidates.shape[1] - 1)
            rows = np.flatnonzero(each.counted[np.arange(len(columns)), columns])
            candidates = np.column_stack([each.candidates[rows, 0], each.candidates[rows, columns[rows]]])
            askers = np.column_stack([each.askers[rows]] * 2)
            pairs.append((askers, candidates) if each.side == side else (candidates, askers))
            leads.append((context[rows, 0] - context[rows, columns[rows]]) / 2)  # each direction answers for half
        choosers, chosen = (np.concatenate(part) for part in zip(*pairs, strict=True))
        active, passive, lead = people[side].active, people[other(side)].passive, torch.cat(leads)

        macro = (pick(active.macro, choosers) * pick(passive.macro, chosen)).sum(2)
        macro_margin = macro[:, 0] - macro[:, 1]
        loss = softplus(-macro_margin - lead) if settings.objective == "pairwise" else torch.zeros_like(lead)
        if batch.micro:
            micro = self.micro(active, passive, choosers, chosen)
            micro_margin = micro[:, 0] - micro[:, 1]
            loss = loss + settings.micro_weight * softplus(-micro_margin - lead)
            loss = loss + settings.distillation * (macro_margin - micro_margin.detach()).square()
        return loss.sum()

    def score_all(self, past: Past, eligible: Tensor) -> Tensor:
        rescoring = self.settings.score == "micro"
        askers = self._read(past, rescoring)
        context = self._context(past, askers.asking)
        gallery = self.memo(
            ("gallery", past.side),
            lambda: Gallery(lambda mirrored: self._read(mirrored).offered, 2 * self.settings.dim, self.device),
        )
        scores = gallery.products(past, askers.asking).add_(context)
        if rescoring:
            self._rescore(scores, past, eligible.to(self.device), askers, context)
        return scores

    def _read(self, past: Past, micro: bool = False) -> People:
        return self.encode(past.side, past.user, past.history(self.settings.max_length), micro)

    def _context(self, past: Past, asking: Tensor) -> Tensor:
        gaps, clock = (gap_buckets(past), clock_signals(past.activity())) if self.uses_request_time else (None, None)
        met = meetings(past, None) if self.settings.past_partners and self.task.repeats else None
        return self.contexts[past.side](asking, Signals((len(past), past.n_items), gaps, clock, met))

    def micro_scores(self, past: Past, askers: People, rows: np.ndarray, items: np.ndarray) -> Tensor:
        """The micro score of each (request, candidate), over both directions of choice."""
        keys = stamps_of(past, rows, items) + items.astype(np.uint64)
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        offered = self._read(past.mirror(rows[first], items[first]), micro=True)
        forth = self.micro(askers.active, offered.passive, rows, index)
        return forth + self.micro(offered.active, askers.passive, index, rows)

    def _rescore(self, scores: Tensor, past: Past, eligible: Tensor, askers: People, context: Tensor) -> None:
        """Order each request's short list by micro score, in place. The list stays above all other candidates."""
        best, items = scores.masked_fill(~eligible, -torch.inf).topk(min(self.settings.shortlist, past.n_items))
        rows, places = best.isfinite().nonzero(as_tuple=True)
        items, fine = items[rows, places], torch.full_like(best, torch.inf)
        size = max(1, _MICRO_STEPS // self.settings.max_length)
        for part in (slice(start, start + size) for start in range(0, len(rows), size)):
            micro = self.micro_scores(past, askers, rows[part].cpu().numpy(), items[part].cpu().numpy())
            fine[rows[part], places[part]] = micro + context[rows[part], items[part]]
        scores[rows, items] = fine[rows, places] + (best[:, 0] - fine.amin(1))[rows]
