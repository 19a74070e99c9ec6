"""What a model is fitted for: which events are targets, what a user has, ties, repeats and sides."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ensue.data.events import Fields, Side
from ensue.errors import EnsueError, unknown_name

TYPE, VALUE = "type", "value"  # the fields of events: int16 codes into `Feedback.types`, and float32 (NaN if blank)


@dataclass(frozen=True)
class Feedback:
    """What events' types and values mean. The default is a log with neither, in which every event is a target."""

    types: tuple[str, ...] = ()
    target: tuple[str, ...] = ()  # the types that lists are made for; never empty if there are types
    has_values: bool = False
    min_value: float | None = None

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that every event of this log carries."""
        present = {TYPE: bool(self.types), VALUE: self.has_values}
        return tuple(name for name, is_there in present.items() if is_there)

    @property
    def selective(self) -> bool:
        """Whether some events may be no targets."""
        return len(self.target) < len(self.types) or self.min_value is not None

    def owns(self, fields: Fields, count: int) -> np.ndarray:
        """For each of `count` events, whether its user has the item afterwards."""
        if len(self.target) == len(self.types):
            return np.ones(count, dtype=bool)
        return np.array([name in self.target for name in self.types])[fields[TYPE]]

    def is_target(self, fields: Fields, count: int) -> np.ndarray:
        """For each of `count` events, whether lists are judged on it. A blank value reaches no minimum."""
        owned = self.owns(fields, count)
        if self.min_value is None:
            return owned
        return owned & (fields[VALUE] >= np.float32(self.min_value))

    def type_code(self, name: str | None) -> int:
        """An event without a type has the first target type. Letter case and outer spaces do not matter."""
        if name is None:
            return self.types.index(self.target[0]) if self.types else 0
        if not self.types:
            raise EnsueError(f"The model was fitted without event types, so it cannot read the type '{name}'.")
        if name in self.types:
            return self.types.index(name)
        folded = [known.casefold() for known in self.types]
        if name.strip().casefold() not in folded:
            raise unknown_name("event type", name, self.types)
        return folded.index(name.strip().casefold())

    def encode(self, types: Iterable[str | None], values: Iterable[float | None]) -> dict[str, np.ndarray]:
        """The fields of events as callers give them, with None for what they left out."""
        codes = np.array([self.type_code(name) for name in types], dtype=np.int16)
        numbers = np.array([np.nan if value is None else value for value in values], dtype=np.float32)
        if not self.has_values and not np.isnan(numbers).all():
            raise EnsueError("The model was fitted without event values, so it cannot read one.")
        return {name: field for name, field in ((TYPE, codes), (VALUE, numbers)) if name in self.fields}


@dataclass(frozen=True)
class Task:
    """Fitted ids are the codes below `n_users` and `n_items`."""

    n_users: int
    n_items: int
    ties_together: bool = False  # events of one user and instant do not see each other
    repeats: bool = False  # what a user already has may be offered again
    clock: bool = True  # false when times are only row numbers
    two_sided: bool = False
    side: Side = "user"  # the log's column that "users" stands for here
    feedback: Feedback = Feedback()
    user_features: int = 0  # the width of each side's feature vectors; 0 without any
    item_features: int = 0
    item_groups: int = 0  # the items' category columns that models read
