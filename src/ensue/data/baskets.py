"""Which events went together. On a log without baskets, a session or a day stands in."""

import numpy as np

from ensue.data.arrays import changes
from ensue.data.clock import DAY, MINUTE
from ensue.data.events import Events

_SESSION_GAP = 30 * MINUTE
_FEWEST_JOINED = 0.2  # the share of events that must follow another within a session, for sessions to be used


def basket_gap(events: Events, ties_together: bool) -> int:
    """The longest pause between two of a user's events within one basket."""

    def choose() -> int:
        some = events.some_users()
        positions = some.by_user.positions
        joined = ~changes(some.user[positions])[1:] & (np.diff(some.time[positions]) <= _SESSION_GAP)
        return _SESSION_GAP if joined.sum() >= _FEWEST_JOINED * len(some) else DAY

    return 0 if ties_together else events.derived(("basket gap", events.side), choose)


def basket_starts(owners: np.ndarray, times: np.ndarray, gap: int) -> np.ndarray:
    """For histories end to end: true at each event that opens a basket."""
    starts = changes(owners)
    starts[1:] |= np.diff(times) > gap
    return starts
