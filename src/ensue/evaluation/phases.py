"""Where a log is divided: at two instants, or within each user's events."""

import numpy as np

from ensue.data.arrays import changes
from ensue.data.events import Events

TRAIN, VALIDATION, TEST = 0, 1, 2
PHASES = ("train", "validation", "test")
FEWEST_TIME_TARGETS = 5


def default_cuts(times: np.ndarray, target_times: np.ndarray) -> tuple[int, int] | None:
    """The times at 80% and 90% of `times`, if they leave targets to train on and enough to test on."""
    places = [len(times) * 8 // 10, len(times) * 9 // 10]
    validation, test = np.partition(times, places)[places].tolist()
    if target_times.min() >= validation or np.count_nonzero(target_times >= test) < FEWEST_TIME_TARGETS:
        return None
    return validation, test


def phases_by_time(times: np.ndarray, cuts: tuple[int, ...]) -> np.ndarray:
    """The phase of each of the sorted `times`. An event at a cut goes to the later phase."""
    validation, test = np.searchsorted(times, cuts)
    return np.repeat(np.arange(3, dtype=np.int8), [validation, test - validation, len(times) - test])


def phases_by_user(events: Events, split: str, together: bool, is_target: np.ndarray) -> np.ndarray:
    """The phase of each event under the split "last" or "ratio", which count each user's steps.

    A step opens at a target, or at a basket with one when ties go together, and lasts until the user's next step.
    """
    index = events.by_user
    user = events.user[index.positions]
    basket = np.cumsum(changes(user, events.time[index.positions])) if together else np.arange(len(user))
    has_target = np.bincount(basket, is_target[index.positions]) > 0
    opens = changes(basket) & has_target[basket]
    step = np.cumsum(opens)
    first = (step - opens)[index.offsets[user]] + 1
    last = step[index.offsets[user + 1] - 1]
    steps = last - first + 1
    step -= first  # from 0, and -1 before the user's first target
    if split == "last":
        by_user = np.where(steps < 3, TRAIN, np.maximum(step - steps + 3, TRAIN))
    else:
        by_user = np.where(step >= steps - steps // 5, TEST, np.where(10 * step >= 7 * steps, VALIDATION, TRAIN))
    phase = np.empty(len(events), dtype=np.int8)
    phase[index.positions] = by_user
    return phase
