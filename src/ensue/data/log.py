"""A log as it was read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ensue.data.catalogue import Catalogue
from ensue.data.events import Side
from ensue.data.ids import Ids


@dataclass(frozen=True)
class Log:
    """Events in the order of the input's rows, with the ids that their codes stand for."""

    user: np.ndarray  # int32 codes into `users`
    item: np.ndarray  # int32 codes into `items`
    time: np.ndarray  # int64 nanoseconds; without a clock, the row's number in seconds
    users: Ids
    items: Ids
    clock: bool = True
    titles: dict[str, str] = field(default_factory=dict)  # by item id
    skipped: dict[str, int] = field(default_factory=dict)  # rows left out, by cause
    columns: dict[str, str] = field(default_factory=dict)  # which column served as "user", "item" and "time"
    event_keys: np.ndarray | None = None  # uint64 `event_key` of each event's own id; 0 where it has none
    settled: dict[str, Any] = field(default_factory=dict)  # the reading options, with what these rows showed of them
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # "type": int16 codes into `types`; "value": float32
    types: tuple[str, ...] = ()
    catalogues: dict[Side, Catalogue] = field(default_factory=dict)  # only for a side that has one

    def __len__(self) -> int:
        return len(self.time)
