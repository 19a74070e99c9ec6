"""Training windows: a few items, and the few that follow them."""

from dataclasses import dataclass

import numpy as np

from ensue.core.arrays import changes
from ensue.core.events import Events
from ensue.core.ids import UNKNOWN


@dataclass(frozen=True)
class Windows:
    """All histories in one array, with enough padding between them that no window reaches another user's events."""

    tape: np.ndarray  # item codes, and UNKNOWN as padding
    user: np.ndarray  # [windows]
    end: np.ndarray  # [windows] where on the tape the inputs end, exclusive
    first_target: np.ndarray  # [windows] equal to `end`, except inside a basket
    length: int
    targets: int

    @classmethod
    def of(cls, events: Events, length: int, targets: int, partial: bool, ties_together: bool) -> "Windows":
        """One window for every event if `partial`. Otherwise the full ones, and one for each shorter history."""
        index, gap = events.by_user, max(length, targets)
        user = events.user[index.positions].astype(np.int64)
        first_target = np.arange(len(user)) + gap * (user + 1)
        tape = np.full(len(user) + gap * (events.n_users + 1), UNKNOWN, dtype=np.int32)
        tape[first_target] = events.item[index.positions]
        end = first_target
        if ties_together:
            end = np.maximum.accumulate(first_target * changes(user, events.time[index.positions]))
        if partial:
            return cls(tape, user, end, first_target, length, targets)
        step = np.arange(len(user)) - index.offsets[user]
        last = np.maximum(index.degrees - targets, 0)[user]
        kept = (step >= np.minimum(length, last)) & (step <= last)
        return cls(tape, user[kept], end[kept], first_target[kept], length, targets)

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Users [rows], inputs [rows, length] padded on the left, and targets [rows, targets] padded on the right."""
        inputs = self.tape.take(self.end[rows, None] + np.arange(-self.length, 0))
        return self.user[rows], inputs, self.tape.take(self.first_target[rows, None] + np.arange(self.targets))
