"""Training examples: groups of consecutive events, each with its negative items."""

from dataclasses import dataclass

import numpy as np

from ensue.data.events import Events
from ensue.data.task import Task
from ensue.models.base import Batches, shuffled_groups
from ensue.models.negatives import already_seen, recent_items
from ensue.models.papers.tgsrec.settings import TGSRecSettings


@dataclass(frozen=True)
class Batch:
    """Users are read at their own events, and a group's items at its first event. The paper has groups of one."""

    events: Events
    positions: np.ndarray  # [groups, group_size]
    real: np.ndarray  # [groups, group_size]; false where a group overhangs an end of the log
    negatives: np.ndarray  # [groups, negatives] item codes
    expected: np.ndarray  # [groups, negatives] how often each one is drawn for its group, on average
    usable: np.ndarray  # [groups, group_size, negatives]; false where the item is the target or the user has it
    seed: int  # of this step's neighbours and dropped ids


def epoch(events: Events, settings: TGSRecSettings, task: Task, rng: np.random.Generator) -> Batches:
    """Every event once. An example is numbered by its group's first position, and the groups shift every epoch."""
    size = settings.group_size
    starts = np.arange(-rng.integers(size), len(events), size)
    per_step = max(1, settings.batch_size // size)
    steps = shuffled_groups(starts, per_step, rng)
    if not settings.shuffle:
        steps = np.array_split(starts, len(steps))
    return Batches(steps, lambda firsts, rng: build_batch(events, firsts, settings, task, rng))


def build_batch(
    events: Events, firsts: np.ndarray, settings: TGSRecSettings, task: Task, rng: np.random.Generator
) -> Batch:
    wanted = firsts[:, None] + np.arange(settings.group_size)
    positions = wanted.clip(0, len(events) - 1)
    real = wanted == positions
    group_horizon = events.horizon(events.time[positions[:, 0]])
    negatives, expected = recent_items(events, group_horizon, settings.negatives, settings.recent_negatives, rng)
    usable = (negatives[:, None] != events.item[positions][..., None]) & real[..., None]
    if not task.repeats:
        horizon = events.horizon(events.time[positions]) if task.ties_together else positions
        if settings.negatives_outside == "all":
            horizon = np.full_like(positions, len(events))
        usable &= ~already_seen(events, events.user[positions], horizon, negatives)
    return Batch(events, positions, real, negatives, expected, usable, int(rng.integers(1 << 60)))
