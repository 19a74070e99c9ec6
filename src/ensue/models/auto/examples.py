"""Held-out events as the ranker's examples: as they are, as launches of new items, and as carts."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ensue.data.arrays import changes, scramble
from ensue.data.baskets import basket_gap, basket_starts
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.data.ids import UNKNOWN
from ensue.data.targets import Targets
from ensue.data.task import Task
from ensue.models.auto.pipeline import Pipeline, Retrieved
from ensue.models.auto.retrievers import ModelRetriever
from ensue.models.base import Model
from ensue.models.ranker import DISCOUNTS, Examples
from ensue.models.ranker.examples import padded

WITH_TIME, AHEAD, LAUNCH = range(3)  # a request has its time, is made ahead of it, or has some items' events hidden
_HIDDEN_ITEMS = 0.15
_MOST_GIVEN = 5  # items of a basket that an example shows


@dataclass(frozen=True)
class HeldOut:
    """Only a request with a target among its candidates can teach anything, so only those become examples."""

    examples: Examples
    found: dict[str | None, Tensor]  # by trial: the examples' candidates that its retrievers gave
    # For every request:
    useful: np.ndarray
    sizes: np.ndarray  # its targets
    variant: np.ndarray
    part_gains: dict[str, np.ndarray]  # the DCG@10 of each part alone

    @classmethod
    def of(cls, retrieved: Retrieved, targets: Targets, variant: int) -> "HeldOut":
        def hits_in(items: np.ndarray) -> np.ndarray:
            """How many of its request's targets each entry is."""
            found = items[targets.rows] == targets.items[:, None]
            return np.add.reduceat(found.astype(np.float32), np.cumsum(targets.counts) - targets.counts)

        items = retrieved.items
        hits = hits_in(items)
        useful = np.count_nonzero(hits, axis=1) > 0
        examples = Examples.of(retrieved.ranker, retrieved.to_describe(items), items < retrieved.n_items, hits, useful)
        gains = {
            each.name: hits_in(each.best(retrieved.batch)[:, : len(DISCOUNTS)]) @ DISCOUNTS
            for each in retrieved.retrievers
            if isinstance(each, ModelRetriever) and each.name in each.setup.parts
        }
        trials = dict.fromkeys(each.trial for each in retrieved.retrievers)
        found = {trial: torch.from_numpy(retrieved.found_by(trial)[useful]) for trial in trials}
        return cls(examples, found, useful, targets.counts, np.full(len(items), variant), gains)

    @classmethod
    def join(cls, blocks: list["HeldOut"]) -> "HeldOut":
        return cls(
            Examples.join([block.examples for block in blocks]),
            {trial: padded([block.found[trial] for block in blocks]) for trial in blocks[0].found},
            np.concatenate([block.useful for block in blocks]),
            np.concatenate([block.sizes for block in blocks]),
            np.concatenate([block.variant for block in blocks]),
            {name: np.concatenate([block.part_gains[name] for block in blocks]) for name in blocks[0].part_gains},
        )

    def without(self, trials: Collection[str]) -> "HeldOut":
        """As if the retrievers of these trials had not run."""
        kept = torch.stack([found for trial, found in self.found.items() if trial not in trials]).any(0)
        return replace(self, examples=self.examples.among(kept))


@contextmanager
def with_new_items(parts: Sequence[Model | Pipeline], targets: Targets, seen: Events) -> Iterator[Targets]:
    """For a while, some items have no events, in these parts and in the targets' past.

    Held-out events seldom show enough launches to learn how an item without events should score.
    """

    def without(events: Events) -> Events:
        kept = events.take(scramble(events.item) >= _HIDDEN_ITEMS * 2.0**64)
        return replace(kept, n_users=events.n_users, n_items=events.n_items) if len(kept) else events

    def count(events: Events) -> None:
        for part in parts:
            part.refresh(events)
            part.eval()

    timeline = replace(targets.past.timeline, layers=tuple(map(without, targets.past.timeline.layers)))
    count(without(seen))
    try:
        yield replace(targets, past=replace(targets.past, timeline=timeline))
    finally:
        count(seen)


def cart_targets(targets: Targets, task: Task, seen: Events, anonymous: bool) -> Targets:
    """Held-out baskets as requests: a few of their items are given, and the rest are wanted."""
    past = targets.past
    rng = np.random.default_rng(int(anonymous))
    if task.ties_together:
        rows = targets.rows
        items = targets.items[np.lexsort((rng.random(len(rows)), rows))]
        start = past.time
        counts = np.minimum(rng.integers(1, _MOST_GIVEN + 1, len(past)), targets.counts - 1)
        given = np.arange(len(rows)) - (np.cumsum(targets.counts) - targets.counts)[rows] < counts[rows]
    else:
        rows, items, given, start = _sessions(targets, basket_gap(seen, False))

    basket_items = items[given]
    fields = task.feedback.encode([None] * len(basket_items), [None] * len(basket_items))
    basket = Histories(np.bincount(rows[given], minlength=len(past)), basket_items, past.time[rows[given]], fields)
    user = np.full(len(past), UNKNOWN) if anonymous else past.user
    past = replace(past, user=user, cutoff=start, sequence=np.zeros_like(past.sequence), basket=basket)
    carts = replace(targets, past=past, counts=np.bincount(rows[~given], minlength=len(past)), items=items[~given])
    return carts.take(np.flatnonzero(basket.lengths))


def _sessions(targets: Targets, gap: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """(rows, items, whether given) of each target and its session's events before it, and when those start."""
    past = targets.past
    history = past.history(_MOST_GIVEN)
    session = np.cumsum(basket_starts(history.rows, history.times, gap))
    is_last = session == session[history.offsets[history.rows + 1] - 1]
    # A request from before the newest layer would have every event of the earlier ones read.
    is_last &= history.times >= past.timeline.layers[-1].time[0]
    history = history.where(is_last & (past.time[history.rows] - history.last_times <= gap))
    start = past.time.copy()
    first = changes(history.rows)
    start[history.rows[first]] = history.times[first]
    given = np.arange(len(history.items) + len(targets)) < len(history.items)
    return np.append(history.rows, targets.rows), np.append(history.items, targets.items), given, start
