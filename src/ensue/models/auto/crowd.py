"""Signals from what everyone did before the request. Every signal is [requests, candidates]."""

from functools import partial

import numpy as np

from ensue.data.activity import of_type
from ensue.data.candidates import Candidates, union
from ensue.data.clock import DAY, HOUR
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.task import Feedback
from ensue.models.auto.own import OWN_EVENTS, log_seconds
from ensue.models.baselines.transitions import Transitions

HALF_LIVES = (HOUR // 2, 6 * HOUR, 2 * DAY, 14 * DAY, 120 * DAY)
_PARTNER_EVENTS = 3
_TREND_LEADERS, _NEWEST_EVENTS = 200, 300


def item_signals(past: Past, items: np.ndarray) -> dict[str, list[np.ndarray]]:
    activity = past.activity(items)
    return {
        "trend": [np.log(activity.decayed(half_life) + 0.05) for half_life in HALF_LIVES],
        "popularity": [np.log1p(activity.count()), log_seconds(activity.since_first())],
        "recency": [log_seconds(activity.since_latest())],
    }


def trend_leaders(events: Events, half_life: float) -> np.ndarray:
    """The items that trend most at the end of the events."""
    weights = 0.5 ** np.minimum((events.time[-1] - events.time) / half_life, 60)
    return np.argsort(-np.bincount(events.item, weights), kind="stable")[:_TREND_LEADERS]


def trending_among_few(past: Past, leaders: np.ndarray, half_life: float) -> Candidates:
    """The scores of `trending` for the fit's leaders and the items of the newest events, where any new leader is."""
    items = union([np.tile(leaders, (len(past), 1)), past.latest_items(_NEWEST_EVENTS)], past.n_items)
    scores = past.activity(items).decayed(half_life)
    scores[items == past.n_items] = -np.inf
    return Candidates(scores, np.minimum(items, past.n_items - 1))


def type_signals(past: Past, items: np.ndarray, code: int) -> list[np.ndarray]:
    """Each candidate's events of one type: all of them, and the recent ones."""
    activity = past.activity(items, of_type(code))
    return [np.log1p(activity.count()), np.log(activity.decayed(2 * DAY) + 0.05)]


def target_share(past: Past, items: np.ndarray, feedback: Feedback, log_counts: np.ndarray) -> np.ndarray:
    """The log of the share of each candidate's events that are targets, such as high ratings."""
    targets = past.activity(items, partial(_targets, feedback=feedback)).count()
    return np.log((targets + 1.5) / (np.exp(log_counts) + 2))


def _targets(events: Events, feedback: Feedback) -> Events:
    return events.derived(
        ("targets", events.side, feedback), lambda: events.take(feedback.is_target(events.fields, len(events)))
    )


def approaches(past: Past) -> Histories:
    """Within one population: who has chosen the asker, as codes of candidates."""
    twins = past.timeline.twins
    if twins is None:
        return Histories.empty(len(past))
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
