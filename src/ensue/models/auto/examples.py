"""What a blend learns from: held-out requests, with their short lists and signals."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from ensue.data.arrays import changes, scramble
from ensue.data.baskets import basket_gap, basket_starts
from ensue.data.candidates import eligible_items
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.data.ids import UNKNOWN
from ensue.data.targets import Targets
from ensue.data.task import Task
from ensue.models.auto.blend import MEMBERS
from ensue.models.auto.evidence import evidence_of
from ensue.models.auto.shortlist import Shortlist
from ensue.models.trainer import Trainer

if TYPE_CHECKING:
    from ensue.models.auto.model import Auto

DISCOUNTS = 1 / np.log2(np.arange(10) + 2)
TOLD, AHEAD, LAUNCH = range(3)  # a request is told its time, is made ahead of it, or has some items' events hidden
_BLOCK_CELLS, _BLOCK_ROWS = 1 << 21, 256
_FEWEST_REQUESTS = 1000  # that are gathered whatever the time limit
_HIDDEN_ITEMS = 0.15
_MOST_GIVEN = 5  # items of a basket that an example shows


@dataclass(frozen=True)
class Examples:
    """Only a request with a target on its short list can teach anything, so only those keep their signals."""

    # For every request:
    sizes: Tensor  # its targets
    part_gains: Tensor  # [requests, parts] the DCG@10 of each part alone
    variant: Tensor  # TOLD, AHEAD or LAUNCH
    useful: Tensor
    # For the useful ones:
    signals: Tensor  # [requests, width, candidates] float16
    context: Tensor
    real: Tensor  # [requests, candidates]
    hits: Tensor  # [requests, candidates] the targets on the short list
    fold: Tensor

    @classmethod
    def join(cls, blocks: list["Examples"]) -> "Examples":
        width = max(block.real.shape[1] for block in blocks)

        def joined(name: str) -> Tensor:
            parts = [getattr(block, name) for block in blocks]
            if name in ("signals", "real", "hits"):
                parts = [nn.functional.pad(part, (0, width - part.shape[-1])) for part in parts]
            return torch.cat(parts)

        return cls(*(joined(each.name) for each in fields(cls)))


@torch.no_grad()
def gather(model: "Auto", targets: Targets, trainer: Trainer, variant: int = TOLD) -> list[Examples]:
    size = min(_BLOCK_ROWS, max(16, _BLOCK_CELLS // targets.past.n_items))
    starts, blocks = np.random.default_rng(0).permutation(np.arange(0, len(targets.past), size)), []
    for done, start in enumerate(starts, start=1):
        block = targets.take(np.arange(start, min(start + size, len(targets.past))))
        blocks.append(_examples(model, block, variant))
        trainer.callback.progress("gathering the blend's examples", done / len(starts))
        if done * size >= _FEWEST_REQUESTS and done < len(starts) and trainer.seconds_left() <= 0:
            trainer.caveat("cut short", "The time limit left the blend fewer examples than there were.")
            trainer.callback.progress("gathering the blend's examples", 1)
            break
    return blocks


def _examples(model: "Auto", targets: Targets, variant: int) -> Examples:
    past = targets.past
    shortlist = Shortlist.of(model, past, eligible_items(past, model.task))
    evidence = evidence_of(model, shortlist, shortlist.items)

    def hits_in(items: np.ndarray) -> np.ndarray:
        """How many of its request's targets each entry is."""
        found = items[targets.rows] == targets.items[:, None]
        return np.add.reduceat(found.astype(np.float32), np.cumsum(targets.counts) - targets.counts)

    gains = np.stack([hits_in(shortlist.best[name][:, :10]) @ DISCOUNTS for name in model.parts], axis=1)
    hits = hits_in(shortlist.items)
    useful = torch.from_numpy(hits).any(1)
    owners = np.where(past.user >= 0, past.user, past.time)
    return Examples(
        sizes=torch.from_numpy(targets.counts),
        part_gains=torch.from_numpy(gains),
        variant=torch.full((len(past),), variant),
        useful=useful,
        signals=evidence.signals[useful].half(),
        context=evidence.context[useful],
        real=torch.from_numpy(shortlist.items < past.n_items)[useful],
        hits=torch.from_numpy(hits)[useful],
        fold=torch.from_numpy(scramble(owners) % MEMBERS).long()[useful],
    )


@contextmanager
def with_new_items(model: "Auto", targets: Targets, seen: Events) -> Iterator[Targets]:
    """For a while, some items have no events, in the parts and in the targets' past.

    Held-out events seldom show enough launches to learn how an item without events should score.
    """

    def without(events: Events) -> Events:
        kept = events.take(scramble(events.item) >= _HIDDEN_ITEMS * 2.0**64)
        return replace(kept, n_users=events.n_users, n_items=events.n_items) if len(kept) else events

    def count(events: Events) -> None:
        for part in (model.tempo, model.transitions):
            part.refresh(events)
        model.eval()

    timeline = replace(targets.past.timeline, layers=tuple(map(without, targets.past.timeline.layers)))
    count(without(seen))
    try:
        yield replace(targets, past=replace(targets.past, timeline=timeline))
    finally:
        count(seen)


def cart_targets(targets: Targets, task: Task, seen: Events, visitors: bool) -> Targets:
    """Held-out baskets as requests: a few of their items are given, and the rest are wanted."""
    past, rng = targets.past, np.random.default_rng(int(visitors))
    if task.ties_together:
        rows, items, start = targets.rows, targets.items, past.time
        order = np.lexsort((rng.random(len(rows)), rows))
        rows, items = rows[order], items[order]
        counts = np.minimum(rng.integers(1, _MOST_GIVEN + 1, len(past)), targets.counts - 1)
        given = np.arange(len(rows)) - (np.cumsum(targets.counts) - targets.counts)[rows] < counts[rows]
    else:
        rows, items, given, start = _sessions(targets, basket_gap(seen, False))

    basket_items = items[given]
    fields = task.feedback.encode([None] * len(basket_items), [None] * len(basket_items))
    basket = Histories(np.bincount(rows[given], minlength=len(past)), basket_items, past.time[rows[given]], fields)
    user = np.full(len(past), UNKNOWN) if visitors else past.user
    past = replace(past, user=user, cutoff=start, sequence=np.zeros_like(past.sequence), basket=basket)
    carts = replace(targets, past=past, counts=np.bincount(rows[~given], minlength=len(past)), items=items[~given])
    return carts.take(np.flatnonzero(basket.lengths))


def _sessions(targets: Targets, gap: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """(rows, items, whether given) of each target and its session's events before it, and when those start."""
    past = targets.past
    history = past.history(_MOST_GIVEN)
    session = np.cumsum(basket_starts(history.rows, history.times, gap))
    is_last = session == session[history.offsets[history.rows + 1] - 1]
    history = history.where(is_last & (past.time[history.rows] - history.last_times <= gap))
    start, first = past.time.copy(), changes(history.rows)
    start[history.rows[first]] = history.times[first]
    given = np.arange(len(history.items) + len(targets)) < len(history.items)
    return np.append(history.rows, targets.rows), np.append(history.items, targets.items), given, start
