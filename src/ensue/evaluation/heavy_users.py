"""Ids with far more events than anyone else, such as crawlers. One of them must decide no figure and no choice."""

import numpy as np

from ensue.data.arrays import scramble

# A heavy user has more than each of these:
_EVENTS = 100
_SHARE = 0.05  # of all events
_TIMES_BUSY = 10  # times the events of a user at the 90th percentile


def heavy_users(users: np.ndarray) -> np.ndarray:
    """The codes of the heavy users, given the user of each event."""
    counts = np.bincount(users)
    if counts.max(initial=0) <= _EVENTS:
        return np.empty(0, dtype=np.int64)
    busy = np.quantile(counts[counts > 0], 0.9, method="lower")
    return np.flatnonzero(counts > max(_EVENTS, _SHARE * len(users), _TIMES_BUSY * busy))


def ordinary(users: np.ndarray) -> np.ndarray | slice:
    """Selects the events of everyone else. Without heavy users it is a slice, which copies nothing."""
    heavy = heavy_users(users)
    return ~np.isin(users, heavy) if len(heavy) else slice(None)


def capped(positions: np.ndarray, users: np.ndarray) -> np.ndarray:
    """`positions`, whose users are `users`, with each heavy user's sampled down to the busiest other user's number."""
    heavy = heavy_users(users)
    if not len(heavy):
        return positions
    kept = ~np.isin(users, heavy)
    most = np.bincount(users[kept]).max()
    for user in heavy:
        own = np.flatnonzero(users == user)
        kept[own[np.argsort(scramble(positions[own]))[:most]]] = True
    return positions[kept]
