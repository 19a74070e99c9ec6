"""Candidates from the catalogue: items like the recent history, and the leaders of its brands or categories."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from ensue.data.arrays import blocks, changes
from ensue.data.attributes import rows_of
from ensue.data.clock import DAY
from ensue.data.events import Events
from ensue.data.past import Past
from ensue.nn.select import best_columns
from ensue.retrieval.base import Batch, Retriever, Setup

RECENT_EVENTS = 20
_DECAY = 0.7
_LEADERS = 8  # of each group
_LEADERS_HALF_LIFE = 112 * DAY


class SimilarItems(Retriever):
    name = "similar items"
    _table: tuple[np.ndarray, Tensor] | None = None  # the catalogue's vectors, and their float32 copy

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return bool(setup.task.item_features) and setup.whole_rows

    def retrieve(self, batch: Batch) -> np.ndarray:
        vectors = batch.past.item_attributes.vectors
        assert vectors is not None
        if self._table is None or self._table[0] is not vectors:
            self._table = vectors, torch.from_numpy(vectors).float()
        decayed = profiles(batch)[:, 1]
        best = best_columns(decayed @ self._table[1].T, self.setup.half_size, batch.eligible.mask[:, : len(vectors)])
        return np.where(decayed.any(1, keepdim=True).numpy(), best, -1)


class GroupLeaders(Retriever):
    """What trends most in the groups of the two newest items."""

    leaders: Tensor  # [groups, _LEADERS] codes, and then -1

    def __init__(self, setup: Setup, column: int) -> None:
        super().__init__(setup)
        self.name = f"leaders of column {column}"
        self.column = column
        self.register_buffer("leaders", torch.zeros(1, _LEADERS, dtype=torch.int32))

    @classmethod
    def instances(cls, setup: Setup) -> list[Self]:
        return [cls(setup, column) for column in range(setup.task.item_groups)]

    def refresh(self, events: Events) -> None:
        groups = groups_of(events, self.column)
        group = rows_of(groups, np.arange(events.n_items), -1)
        trend = final_trend(events, _LEADERS_HALF_LIFE)
        items = np.lexsort((-trend, group))
        items = items[(group[items] >= 0) & (trend[items] > 0)]
        opens = changes(group[items])
        place = np.arange(len(items)) - np.flatnonzero(opens)[np.cumsum(opens) - 1]
        kept = place < _LEADERS
        leaders = np.full((max(1, groups.max() + 1), _LEADERS), -1, dtype=np.int32)
        leaders[group[items[kept]], place[kept]] = items[kept]
        self.leaders = torch.from_numpy(leaders)

    def retrieve(self, batch: Batch) -> np.ndarray:
        newest = rows_of(groups_of(batch.past, self.column), recent_items(batch)[:, -2:], -1)
        return rows_of(self.leaders.numpy(), newest, -1).reshape(len(newest), -1)


def groups_of(source: Past | Events, column: int) -> np.ndarray:
    """Each code's group in one of the catalogue's category columns; -1 for a blank."""
    assert source.item_attributes.groups is not None
    return source.item_attributes.groups[:, column]


def final_trend(events: Events, half_life: float) -> np.ndarray:
    """Each item's decayed count at the end of the events."""
    trend = np.zeros(events.n_items)
    for rows in blocks(len(events)):
        halvings = np.minimum((events.time[-1] - events.time[rows]) / half_life, 60)
        np.add.at(trend, events.item[rows], 0.5**halvings)
    return trend


def recent_items(batch: Batch) -> np.ndarray:
    """[requests, RECENT_EVENTS]: the newest items, with the very newest last, and -1 before the oldest."""
    history = batch.past.history(RECENT_EVENTS)
    return batch.once("recent items", lambda: history.padded(history.items, RECENT_EVENTS, "right"))


def profiles(batch: Batch) -> Tensor:
    """[requests, 3, width], of length 1: the vectors of the last item, of a decayed history, and of an even one."""

    def build() -> Tensor:
        assert batch.past.item_attributes.vectors is not None
        vectors = torch.from_numpy(rows_of(batch.past.item_attributes.vectors, recent_items(batch))).float()
        steps = torch.arange(RECENT_EVENTS - 1, -1, -1, dtype=torch.float32)
        weights = torch.stack([steps == 0, _DECAY**steps, torch.ones_like(steps)])
        return torch.nn.functional.normalize(weights @ vectors, dim=2)

    return batch.once("profiles", build)
