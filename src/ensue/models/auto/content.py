"""Signals and nominations from the catalogue: likeness to the history, and taste for a brand or category."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ensue.data.arrays import changes
from ensue.data.attributes import rows_of
from ensue.data.clock import DAY
from ensue.data.events import Events
from ensue.data.past import Past

LIKENESS_SIGNALS, TASTE_SIGNALS = 3, 2
LEADERS = 8  # nominations from each of the user's latest brands or categories
_EVENTS, _DECAY = 20, 0.7
_GROUP_HALF_LIFE = 14 * DAY
_REQUESTS_AT_ONCE = 16  # whose candidates' features stay in the cache


def _recent(past: Past) -> np.ndarray:
    """[requests, _EVENTS]: the newest items, with the very newest last, and -1 before the oldest."""
    history = past.history(_EVENTS)
    return history.padded(history.items, _EVENTS, "right")


def tastes(past: Past, vectors: np.ndarray) -> Tensor:
    """[requests, 3, width], of length 1: the features of the last item, of a decayed history, and of an even one."""

    def build() -> Tensor:
        steps = torch.arange(_EVENTS - 1, -1, -1, dtype=torch.float32)
        weights = torch.stack([steps == 0, _DECAY**steps, torch.ones_like(steps)])
        return torch.nn.functional.normalize(weights @ torch.from_numpy(rows_of(vectors, _recent(past))).float(), dim=2)

    return past.derived("tastes", build)


def likeness_signals(past: Past, items: np.ndarray, vectors: np.ndarray) -> list[np.ndarray]:
    own, cosines = tastes(past, vectors), []
    for start in range(0, len(past), _REQUESTS_AT_ONCE):
        rows = slice(start, start + _REQUESTS_AT_ONCE)
        cosines.append(own[rows] @ torch.from_numpy(rows_of(vectors, items[rows])).float().mT)
    return list(torch.cat(cosines).numpy().swapaxes(0, 1))


def taste_signals(past: Past, items: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """The share of the recent history in each candidate's group, and whether the last item is in it."""
    own, candidates = rows_of(groups, _recent(past), -1), rows_of(groups, items, -1)
    own[own < 0] = -2  # two blanks are not one group
    weights = np.float32(0.9) ** np.arange(_EVENTS - 1, -1, -1, dtype=np.float32)
    share = np.zeros(items.shape, dtype=np.float32)
    for step in np.flatnonzero((own >= 0).any(0)):
        share += (candidates == own[:, step, None]) * weights[step]
    total = (own >= 0) @ weights
    return [np.sqrt(share / (total[:, None] + 1)), candidates == own[:, -1:]]


def group_trend(past: Past, items: np.ndarray, groups: np.ndarray, column: int) -> np.ndarray:
    """Recent events of each candidate's whole group. With the candidate's own trend, it gives that within the group."""
    view = partial(_by_group, groups=groups, column=column, version=past.item_attributes)
    return np.log(past.activity(rows_of(groups, items, -1), view).decayed(_GROUP_HALF_LIFE) + 0.05)


def _by_group(events: Events, groups: np.ndarray, column: int, version: object) -> Events:
    def build() -> Events:
        codes = rows_of(groups, events.item, -1)
        return replace(events, item=codes).take(codes >= 0)

    return events.derived(("by group", events.side, column), build, version)


def group_leaders(events: Events, groups: np.ndarray) -> np.ndarray:
    """[groups, LEADERS]: the items of each group that trend most at the end of the events, and then -1."""
    weights = 0.5 ** np.minimum((events.time[-1] - events.time) / (8 * _GROUP_HALF_LIFE), 60)
    trend = np.bincount(events.item, weights, events.n_items)
    group = rows_of(groups, np.arange(events.n_items), -1)
    items = np.lexsort((-trend, group))
    items = items[(group[items] >= 0) & (trend[items] > 0)]
    opens = changes(group[items])
    place = np.arange(len(items)) - np.flatnonzero(opens)[np.cumsum(opens) - 1]
    leaders = np.full((max(1, groups.max() + 1), LEADERS), -1, dtype=np.int32)
    leaders[group[items[place < LEADERS]], place[place < LEADERS]] = items[place < LEADERS]
    return leaders


def leaders_for(past: Past, groups: np.ndarray, leaders: np.ndarray) -> np.ndarray:
    """The leaders of the groups of each request's two newest items."""
    return rows_of(leaders, rows_of(groups, _recent(past)[:, -2:], -1), -1).reshape(len(past), -1)
