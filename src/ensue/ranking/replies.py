"""In a log of one-way actions: the probability of a reply beside a list, and the inbox."""

from dataclasses import dataclass

import numpy as np

from ensue.data.candidates import Candidates
from ensue.data.contacts import Contacts
from ensue.data.events import other
from ensue.data.filters import Filter, Pairs, available_items, in_contact
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.task import Task
from ensue.errors import EnsueError, mention
from ensue.features.facts import Fact, Facts
from ensue.models.base import Model
from ensue.ranking.scorer import Scorer


def require_actions(task: Task, flag: str) -> None:
    if not task.feedback.reciprocal:
        raise EnsueError(
            f"{flag} is about who waits for an answer, so it needs a model fitted with {mention('--reciprocal', True)}."
        )


def pending_counts(past: Past, task: Task) -> np.ndarray:
    """[requests, items]: how many wait for each one's answer. Requests that share their cutoff get one row for all."""
    require_actions(task, mention("--max-pending"))
    contacts = Contacts(past.timeline, task)
    cutoffs = past.cutoff[:1] if len(np.unique(past.cutoff)) == 1 else past.cutoff
    people = contacts.people(other(past.side), np.arange(past.n_items))
    return contacts.pending(np.tile(people, (len(cutoffs), 1)), cutoffs)


def reply_probabilities(model: Model, past: Past, items: np.ndarray) -> np.ndarray:
    """float32, for `items` [requests, n]. NaN for a code below 0, for a pair in contact, and without a reply model."""
    if not model.predicts_replies or not items.size:
        return np.full(items.shape, np.nan, dtype=np.float32)
    probabilities = np.exp(model.log_replies(past, items.clip(min=0)))
    is_blank = (items < 0) | in_contact(past, model.task).has(np.arange(len(past))[:, None], items)
    if model.task.feedback.one_population:
        is_blank |= items == past.user[:, None]
    probabilities[is_blank] = np.nan
    return probabilities


@dataclass(frozen=True)
class Inbox(Scorer):
    """Those who wait for a person's answer, in the order in which that person is likely to say yes.

    It differs from a plain list only in who is eligible and how they score, so every rule applies.
    """

    senders: Model | None = None  # the model for the lists of those who wait, if it predicts replies

    def eligible(self, past: Past) -> Filter:
        task = self.model.task
        waiting = Pairs(*Contacts(past.timeline, task).waiting_for(past))
        sent = [Pairs(part.rows, part.items) for part in (past.given, past.basket) if part is not None]
        return available_items(past, task).within(waiting).without(Pairs.join(sent))

    def retrieve(self, past: Past, n: int, allowed: Filter) -> Candidates:
        """A score is the log of the probability of a yes. Without a reply model, it is that of a plain list."""
        rows, senders = np.nonzero(allowed.mask)
        scores = np.full(allowed.mask.shape, -np.inf, dtype=np.float32)
        if len(rows):
            scores[rows, senders] = self._scores(past, rows, senders)
        return Candidates(scores)

    def retrieve_with(self, past: Past, n: int, allowed: Filter, items: np.ndarray) -> tuple[Candidates, Candidates]:
        pool = self.retrieve(past, n, allowed)
        return pool, pool

    def score(self, past: Past, items: np.ndarray) -> np.ndarray:
        return self._scores(past, np.arange(len(past)).repeat(items.shape[1]), items.ravel()).reshape(items.shape)

    def _scores(self, past: Past, rows: np.ndarray, senders: np.ndarray) -> np.ndarray:
        if self.senders is None:
            waiting = Histories(np.bincount(rows, minlength=len(past)), senders, np.zeros_like(senders))
            width = int(waiting.lengths.max())
            scores = super().score(past, waiting.padded(senders, width, "right", 0))
            return scores[rows, width - 1 - waiting.steps_back]
        theirs = past.mirror(rows, senders)
        blocks = [
            self.senders.log_replies(theirs.take(block), past.user[rows[block], None]) for block in self.blocks(theirs)
        ]
        return np.concatenate(blocks)[:, 0]


def inbox_reasons(scorer: Scorer, request: Past, items: np.ndarray) -> list[list[Fact]]:
    """Only what the query user knows already: when each got in touch."""
    contacts = Contacts(request.timeline, scorer.model.task)
    user = contacts.people(request.side, request.user)
    chosen_by = contacts.partners("chosen", user, request.cutoff)
    senders = contacts.codes(other(request.side), chosen_by.items)
    times = dict(zip(senders.tolist(), chosen_by.times.tolist(), strict=True))
    facts = Facts(request, scorer.model.task)
    return [[Fact("reply", "they got in touch first", figure=facts.age(times[item]))] for item in items.tolist()]
