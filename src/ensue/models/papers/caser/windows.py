"""Training windows: a few items, and the few that follow them."""

from dataclasses import dataclass

import numpy as np

from ensue.data.events import Events
from ensue.data.ids import UNKNOWN
from ensue.models.windows import history_ends


@dataclass(frozen=True)
class Windows:
    """All histories in one array, with enough padding between them that no window reaches another user's events."""

    items: np.ndarray  # codes, and UNKNOWN as padding
    user: np.ndarray  # [windows]
    end: np.ndarray  # [windows] where in `items` the inputs end, exclusive
    first_target: np.ndarray  # [windows] equal to `end`, except inside a basket
    length: int
    targets: int

    @classmethod
    def of(cls, events: Events, length: int, targets: int, partial: bool, ties_together: bool) -> "Windows":
        """One window for every event if `partial`. Otherwise the full ones, and one for each shorter history."""
        index = events.by_user
        user = events.user[index.positions].astype(np.int64)
        padding = max(length, targets)
        padding_before = padding * (user + 1)
        first_target = np.arange(len(events)) + padding_before
        end = history_ends(events, ties_together) + padding_before
        items = np.full(len(events) + padding * (events.n_users + 1), UNKNOWN, dtype=np.int32)
        items[first_target] = events.item[index.positions]
        if partial:
            return cls(items, user, end, first_target, length, targets)
        step = np.arange(len(events)) - index.offsets[user]
        last_step = np.maximum(index.degrees - targets, 0)[user]
        kept = (step >= np.minimum(length, last_step)) & (step <= last_step)
        return cls(items, user[kept], end[kept], first_target[kept], length, targets)

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Users [rows], inputs [rows, length] padded on the left, and targets [rows, targets] padded on the right."""
        inputs = self.items.take(self.end[rows, None] + np.arange(-self.length, 0))
        targets = self.items.take(self.first_target[rows, None] + np.arange(self.targets))
        return self.user[rows], inputs, targets
