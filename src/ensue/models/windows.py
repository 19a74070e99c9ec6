"""The log sorted by user, as models read it: where each event's history ends, and the gaps within histories."""

import numpy as np

from ensue.data.arrays import changes
from ensue.data.events import Events


def history_ends(events: Events, ties_together: bool) -> np.ndarray:
    """For each index into `events.by_user.positions`, the index before which that event's history stops.

    That is the event's own index, or the first of its basket when ties go together.
    """
    indices = np.arange(len(events))
    if not ties_together:
        return indices
    positions = events.by_user.positions
    opens_basket = changes(events.user[positions], events.time[positions])
    return np.maximum.accumulate(np.where(opens_basket, indices, 0))


def history_gaps(events: Events) -> np.ndarray:
    """The nanoseconds between each two consecutive events of one user."""
    positions = events.by_user.positions
    is_same_user = np.diff(events.user[positions]) == 0
    return np.diff(events.time[positions])[is_same_user]
