"""What the blend knows about a candidate besides its parts' scores. Every signal is [requests, candidates]."""

import numpy as np

from ensue.core.arrays import changes
from ensue.core.clock import DAY, HOUR, SECOND
from ensue.core.histories import Histories
from ensue.core.past import Past
from ensue.models.transitions import Transitions

Signals = dict[str, list[np.ndarray]]  # by the name of their group

HALF_LIVES = (HOUR // 2, 6 * HOUR, 2 * DAY, 14 * DAY, 120 * DAY)
OWN_EVENTS = 2000  # how far back a user's repeats are counted
_NEVER = 1e9 * SECOND
_PARTNER_EVENTS = 3
SIZES = {"trend": len(HALF_LIVES), "popularity": 2, "recency": 1, "repeat": 5, "reply": 5, "other side": 1}


def _log_seconds(duration: np.ndarray) -> np.ndarray:
    return np.log1p(np.clip(duration, 0, _NEVER) / SECOND)


def item_signals(past: Past, items: np.ndarray) -> Signals:
    activity = past.activity(items)
    return {
        "trend": [np.log(activity.decayed(half_life) + 0.05) for half_life in HALF_LIVES],
        "popularity": [np.log1p(activity.count()), _log_seconds(activity.since_first())],
        "recency": [_log_seconds(activity.since_latest())],
    }


def pair_signals(history: Histories, items: np.ndarray, now: np.ndarray) -> list[np.ndarray]:
    """Whether, how often, how lately and how steadily each candidate stands in a history."""
    keys = (history.rows << 32) + history.items
    order = np.argsort(keys, kind="stable")
    wanted = (np.arange(len(items))[:, None] << 32) + items
    first, end = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
    had = end > first
    latest = np.append(order, len(order))[np.where(had, end - 1, -1)]
    instant = np.cumsum(changes(history.rows, history.times))
    instants_back = np.append(instant[history.offsets[history.rows + 1] - 1] - instant, OWN_EVENTS)
    faded = np.append(0, np.cumsum(0.8 ** instants_back[order]))
    return [
        had,
        np.log1p(end - first),
        _log_seconds(np.where(had, now[:, None] - np.append(history.times, 0)[latest], _NEVER)),
        np.log1p(instants_back[latest]),
        np.log1p(faded[end] - faded[first]),
    ]


def approaches(past: Past) -> Histories:
    """Within one population: who has chosen the asker, as codes of candidates."""
    twins = past.timeline.twins
    if twins is None:
        return Histories(np.zeros(len(past), dtype=np.int64), *np.zeros((2, 0), dtype=np.int64))
    chosen_by = past.mirror(np.arange(len(past)), twins.item_of_user[past.user]).history(OWN_EVENTS)
    return Histories(chosen_by.lengths, twins.item_of_user[chosen_by.items], chosen_by.times)


def other_side_signal(mirror: Transitions, past: Past, items: np.ndarray) -> np.ndarray:
    """How strongly each candidate's own latest partners lead to the asker, by the other side's transition counts."""
    rows = np.repeat(np.arange(len(past)), items.shape[1])
    partners, weights = mirror.weighted(past.mirror(rows, items.ravel()).history(_PARTNER_EVENTS))
    into = mirror.memo("into", lambda: mirror.evidence.T.tocsr())
    counted = (past.user >= 0) & (past.user < into.shape[0])
    evidence = into[past.user * counted].toarray() * counted[:, None]
    sums = np.bincount(partners.rows, evidence[rows[partners.rows], partners.items] * weights, items.size)
    return np.log(sums + 0.01).reshape(items.shape)


def last_times(past: Past) -> np.ndarray:
    """The time of each user's latest event; without one, of the request."""
    latest = past.history(1)
    times = past.time.copy()
    times[latest.rows] = latest.times
    return times


def context(past: Past, told: bool) -> np.ndarray:
    """[requests, 4]: what the blend's weights may depend on. `told` says whether the request time may be read."""
    wait = _log_seconds(past.time - last_times(past)) * told
    return np.stack([np.log1p(past.lengths), past.lengths == 0, wait, np.full(len(past), told)], 1, dtype=np.float32)
