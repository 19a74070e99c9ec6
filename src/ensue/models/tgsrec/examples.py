"""Training examples: groups of consecutive events, each with its negative items."""

from dataclasses import dataclass

import numpy as np

from ensue.core.arrays import spans
from ensue.core.events import Events
from ensue.core.task import Task
from ensue.models.base import Batches, shuffled_groups
from ensue.models.tgsrec.graph import distinct
from ensue.models.tgsrec.settings import TGSRecSettings

_RECENT_EVENTS = 4096  # that recent negatives come from
_CHECKED_HISTORY = 2048  # of a user's latest items; an older one may serve as a negative


@dataclass(frozen=True)
class Batch:
    """Users are read at their own events, and a group's items at its first event. The paper has groups of one."""

    events: Events
    positions: np.ndarray  # [groups, group_size]
    real: np.ndarray  # [groups, group_size]; false where a group overhangs an end of the log
    negatives: np.ndarray  # [groups, negatives] item codes
    expected: np.ndarray  # [groups, negatives] how often each one is drawn for its group, on average
    usable: np.ndarray  # [groups, group_size, negatives]; false where the item is the target or the user has it
    salt: int  # of this step's neighbours and dropped ids


def epoch(events: Events, settings: TGSRecSettings, task: Task, rng: np.random.Generator) -> Batches:
    """Every event once. An example is numbered by its group's first position, and the groups shift every epoch."""
    size = settings.group_size
    starts, per_step = np.arange(-rng.integers(size), len(events), size), max(1, settings.batch_size // size)
    steps = shuffled_groups(starts, per_step, rng)
    if not settings.shuffle:
        steps = np.array_split(starts, len(steps))
    return Batches(steps, lambda firsts, rng: build_batch(events, firsts, settings, task, rng))


def build_batch(
    events: Events, firsts: np.ndarray, settings: TGSRecSettings, task: Task, rng: np.random.Generator
) -> Batch:
    wanted = firsts[:, None] + np.arange(settings.group_size)
    positions = wanted.clip(0, len(events) - 1)
    negatives, expected = _negatives(events, events.horizon(events.time[positions[:, 0]]), settings, rng)
    usable = (negatives[:, None] != events.item[positions][..., None]) & (wanted == positions)[..., None]
    if not task.repeats:
        horizon = events.horizon(events.time[positions]) if task.ties_together else positions
        if settings.negatives_outside == "all":
            horizon = np.full_like(positions, len(events))
        usable &= ~_owned(events, events.user[positions], horizon, negatives)
    return Batch(events, positions, wanted == positions, negatives, expected, usable, int(rng.integers(1 << 60)))


def _negatives(
    events: Events, horizon: np.ndarray, settings: TGSRecSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A mixture of uniform items and those of the latest events, which are the target's real rivals."""
    count, shape = settings.negatives, (len(horizon), settings.negatives)
    items, ends = rng.integers(events.n_items, size=shape), horizon[:, None]
    window = np.minimum(ends, _RECENT_EVENTS)
    share = settings.recent_negatives * (window > 0)
    recent = events.item[ends - 1 - rng.integers(np.maximum(window, 1), size=shape)]
    items = np.where(rng.random(shape) < share, recent, items)
    low, high = (events.by_item.rows_before(items.ravel(), np.repeat(cut, count))[1] for cut in (ends - window, ends))
    chance = (1 - share) / events.n_items + share * (high - low).reshape(shape) / np.maximum(window, 1)
    return items, (count * chance).astype(np.float32)


def _owned(events: Events, users: np.ndarray, horizon: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """[groups, group_size, negatives]: whether the user has an event with the item below the horizon."""
    starts, ends = events.by_user.rows_before(users.ravel(), horizon.ravel())
    lengths = np.minimum(ends - starts, _CHECKED_HISTORY)
    items, places = distinct(negatives.ravel())
    column_of = np.full(events.n_items, len(items))
    column_of[items] = np.arange(len(items))
    rows = np.arange(users.size) * (len(items) + 1)
    owned = np.zeros(users.size * (len(items) + 1), dtype=bool)
    histories = events.item[events.by_user.positions[spans(ends - lengths, lengths)]]
    owned[np.repeat(rows, lengths) + column_of[histories]] = True
    return owned[rows.reshape(*users.shape, 1) + places.reshape(len(users), 1, -1)]
