"""The log as arrays: at once the sequences, the bipartite graph and the list of matches."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from ensue.data.arrays import bisect_rows, offsets_of
from ensue.data.attributes import Attributes

Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")
T = TypeVar("T")
Fields = Mapping[str, np.ndarray]  # further columns of events by name, such as their types
_NO_ATTRIBUTES = Attributes()


def other(side: Side) -> Side:
    return "item" if side == "user" else "user"


def take_fields(fields: Fields, rows: np.ndarray | slice) -> Fields:
    return {name: values[rows] for name, values in fields.items()}


def join_fields(parts: Sequence[Fields]) -> Fields:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class Index:
    """Each node's events, oldest first: node n has the event positions `positions[offsets[n]:offsets[n + 1]]`."""

    offsets: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, nodes: np.ndarray, size: int) -> "Index":
        # Sorting packed keys is several times faster than a stable argsort.
        keys = nodes.astype(np.int64) << 32
        keys |= np.arange(len(nodes), dtype=np.int32)
        keys.sort()
        return cls(offsets_of(np.bincount(nodes, minlength=size)), keys.astype(np.int32))

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.offsets)

    def rows_before(self, nodes: np.ndarray, horizon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(start, end) in `positions` of each node's events at positions below its horizon. Unknown nodes have none."""
        known = (nodes >= 0) & (nodes < len(self.offsets) - 1)
        starts = self.offsets[nodes * known]
        return starts, bisect_rows(self.positions, starts, self.offsets[(nodes + 1) * known], horizon)


@dataclass(frozen=True, eq=False)
class Events:
    """Immutable events, sorted by (time, sequence). In a swapped view `user` holds the items, and `side` says so."""

    user: np.ndarray  # int32 codes below n_users
    item: np.ndarray  # int32 codes below n_items
    time: np.ndarray  # int64 nanoseconds
    sequence: np.ndarray  # int32; orders the events of one instant
    n_users: int
    n_items: int
    side: Side = "user"
    fields: Fields = field(default_factory=dict)
    attributes: Mapping[Side, Attributes] = field(default_factory=dict)  # by the log's own sides, in either view
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_rows(
        cls, user: Any, item: Any, time: Any, first_sequence: int = 0, fields: Fields | None = None
    ) -> "Events":
        """Events from columns in row order."""
        time = np.asarray(time, dtype=np.int64)
        order = np.argsort(time, kind="stable").astype(np.int32)
        users, items = (np.asarray(column, dtype=np.int32)[order] for column in (user, item))
        sequence = order + np.int32(first_sequence)
        fields = take_fields(fields or {}, order)
        return cls(users, items, time[order], sequence, _size(users), _size(items), fields=fields)

    @classmethod
    def join(cls, layers: Sequence["Events"]) -> "Events":
        """One log from several, where each later layer has higher sequence numbers. The first gives the attributes."""
        user, item, time, sequence = (
            np.concatenate([getattr(layer, name) for layer in layers]) for name in ("user", "item", "time", "sequence")
        )
        order = np.argsort(time, kind="stable")
        columns = user[order], item[order], time[order], sequence[order]
        sizes = max(layer.n_users for layer in layers), max(layer.n_items for layer in layers)
        fields = take_fields(join_fields([layer.fields for layer in layers]), order)
        return cls(*columns, *sizes, layers[0].side, fields, layers[0].attributes)

    def __len__(self) -> int:
        return len(self.time)

    def take(self, keep: np.ndarray | slice) -> "Events":
        """Some of the events, in order. The sizes shrink to the highest codes that remain."""
        user, item = self.user[keep], self.item[keep]
        columns = user, item, self.time[keep], self.sequence[keep]
        return Events(*columns, _size(user), _size(item), self.side, take_fields(self.fields, keep), self.attributes)

    def swapped(self) -> "Events":
        """The same events with the two sides exchanged. Arrays and indexes are shared."""
        return replace(
            self, user=self.item, item=self.user, n_users=self.n_items, n_items=self.n_users, side=other(self.side)
        )

    @property
    def user_attributes(self) -> Attributes:
        return self.attributes.get(self.side, _NO_ATTRIBUTES)

    @property
    def item_attributes(self) -> Attributes:
        return self.attributes.get(other(self.side), _NO_ATTRIBUTES)

    def seen_from(self, side: Side) -> "Events":
        return self if side == self.side else self.swapped()

    def derived(self, key: Hashable, build: Callable[[], T], version: object = None) -> T:
        """A value computed once from these events, and again if it is asked for in another `version`.

        Both views share the store, so a key names its side. A value that depends on the attributes has them as version.
        """
        entry = self._derived.get(key)
        if entry is None or entry[0] != version:
            entry = self._derived[key] = version, build()
        return entry[1]

    def drop_derived(self) -> None:
        """Free what `derived` keeps. On a large log that is several times the events themselves."""
        self._derived.clear()

    @property
    def by_user(self) -> Index:
        return self.derived(("index", self.side), lambda: Index.of(self.user, self.n_users))

    @property
    def by_item(self) -> Index:
        return self.derived(("index", other(self.side)), lambda: Index.of(self.item, self.n_items))

    def horizon(self, time: np.ndarray, sequence: np.ndarray | None = None) -> np.ndarray:
        """How many events come before each cutoff: those at earlier times, and those at `time` below `sequence`."""
        earlier = np.searchsorted(self.time, time)
        if sequence is None or not sequence.any():
            return earlier
        return bisect_rows(self.sequence, earlier, np.searchsorted(self.time, time, side="right"), sequence)


def _size(codes: np.ndarray) -> int:
    return int(codes.max(initial=-1)) + 1
