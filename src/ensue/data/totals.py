"""Activity for requests that see a whole timeline, as live ones do. They share all but the looking up."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from ensue.data.activity import ZERO_BELOW, Activity
from ensue.data.clock import EARLIEST
from ensue.data.events import Events
from ensue.data.layers import overlap, with_overlap
from ensue.data.statistics import FAINTEST, ItemStatistics, Selection

T = TypeVar("T")


class Totals:
    """The statistics of each layer. A later layer's have only its own items, so an arrival costs no whole table."""

    def __init__(self, layers: Sequence[Events], selection: Selection) -> None:
        self.now = max(int(layer.time[-1]) for layer in layers)
        self.statistics = [ItemStatistics(layers[0], selection)]
        self.codes: list[np.ndarray] = []  # of each later layer's items
        for number, layer in enumerate(layers[1:], start=1):
            codes, statistics = _recoded(layer, layers[:number], selection)
            self.codes.append(codes)
            self.statistics.append(statistics)
        self.tables: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, layers: Sequence[Events], selection: Selection) -> "Totals":
        return layers[-1].derived(("totals", layers[-1].side, selection), lambda: cls(layers, selection))

    def places(self, items: np.ndarray) -> list[np.ndarray]:
        """Where `items` stand in each layer's tables, whose last entry is for all others."""
        places = [np.minimum(items, self.statistics[0].events.n_items)]
        for codes in self.codes:
            found = codes.searchsorted(items)
            places.append(np.where(codes.take(found, mode="clip") == items, found, -1))
        return places

    def trend(self, statistics: ItemStatistics, half_life: float) -> tuple[np.ndarray, float]:
        """A layer's table, and the share of it that is left by now."""
        rate = -math.log(2) / half_life
        exponent = (self.now - int(statistics.events.time[-1])) * rate
        return statistics.trend(rate), math.exp(exponent) if exponent > FAINTEST else 0.0


class CurrentActivity(Activity):
    def decayed(self, half_life: float) -> np.ndarray:
        if self._items is None:
            return self._kept(("row", half_life, self._shape[1]), lambda: self._row(half_life)).repeat(
                self._shape[0], 0
            )
        return self._decayed(half_life, self._places)

    def people(self) -> np.ndarray:
        return reduce(np.add, self._looked_up(ItemStatistics.people))

    def since_latest(self) -> np.ndarray:
        latest = reduce(np.maximum, self._looked_up(ItemStatistics.latest))
        return np.where(latest > EARLIEST, (self._totals.now - latest).astype(np.float32), np.float32(np.inf))

    def since_first(self) -> np.ndarray:
        first = reduce(np.minimum, self._looked_up(ItemStatistics.first))
        return np.maximum(self._totals.now - first, 0).astype(np.float32)

    @cached_property
    def _totals(self) -> Totals:
        return Totals.of(self._layers, self._selection)

    @cached_property
    def _places(self) -> list[np.ndarray]:
        if self._items is None:
            return self._totals.places(np.broadcast_to(np.arange(self._shape[1]), self._shape))
        return self._totals.places(self._items)

    def _kept(self, key: Hashable, build: Callable[[], T]) -> T:
        tables = self._totals.tables
        if key not in tables:
            tables[key] = build()
        return tables[key]

    def _looked_up(self, table_of: Callable[[ItemStatistics], np.ndarray]) -> list[np.ndarray]:
        tables = self._kept(table_of, lambda: list(map(table_of, self._totals.statistics)))
        return list(map(np.ndarray.take, tables, self._places))

    def _decayed(self, half_life: float, places: list[np.ndarray]) -> np.ndarray:
        totals = self._totals
        trends = self._kept(half_life, lambda: [totals.trend(each, half_life) for each in totals.statistics])
        parts = [table.take(own) * share for (table, share), own in zip(trends, places, strict=True)]
        return parts[0] if len(parts) == 1 else np.maximum(reduce(np.add, parts), 0)

    def _row(self, half_life: float) -> np.ndarray:
        row = self._decayed(half_life, self._totals.places(np.arange(self._shape[1])[None]))
        return row * (row > ZERO_BELOW)


def _recoded(layer: Events, earlier: Sequence[Events], selection: Selection) -> tuple[np.ndarray, ItemStatistics]:
    """The layer's items, and what it adds to the earlier layers' statistics, by place among them."""

    def build() -> tuple[np.ndarray, ItemStatistics]:
        codes = np.unique(layer.item).astype(np.int64)

        def by_place(events: Events) -> Events:
            return replace(events, item=codes.searchsorted(events.item), n_items=len(codes), _derived={})

        if not len(shared := overlap(layer, earlier)):
            return codes, ItemStatistics(by_place(layer), selection)
        return codes, ItemStatistics(by_place(with_overlap(layer, earlier)), selection, by_place(shared))

    return layer.derived(("recoded", layer.side, selection), build)
