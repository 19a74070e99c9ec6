"""What a model is fitted for: which events are targets, what a user has, ties, repeats and sides."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ensue.data.context import PREFIX, ContextColumn
from ensue.data.events import SIDES, Fields, Side
from ensue.data.log import Log
from ensue.errors import EnsueError, unknown_name

# The fields of events that have a meaning here.
TYPE = "type"  # int16 codes into `Feedback.type_names`; those of negative types are below 0
VALUE = "value"  # float32; NaN if blank
QUANTITY = "quantity"  # float32; NaN if blank, and below 0 for a return
ACTOR = "actor"  # int8: 1 where the item acted, and 0 where the user did
HIDE = "hide"  # the negative type that every model takes; without types, also the field that holds its code


def is_negative(fields: Fields, count: int) -> np.ndarray:
    """For each of `count` events, whether it speaks against its item."""
    negative = np.zeros(count, dtype=bool)
    for name in fields.keys() & {TYPE, QUANTITY, HIDE}:
        negative |= fields[name] < 0
    return negative


@dataclass(frozen=True)
class Feedback:
    """What events' types and values mean. The default is a log with neither, in which every event is a target."""

    types: tuple[str, ...] = ()  # without the negative ones
    target: tuple[str, ...] = ()  # the types that lists are made for; never empty if there are types
    has_values: bool = False
    min_value: float | None = None
    negative: tuple[str, ...] = ()  # the negative types besides HIDE
    reply_within: int | None = None  # nanoseconds; set where an event is one party's action, and not a match
    has_actors: bool = False  # whether those parties are two populations, so that events say which one acted
    context: tuple[ContextColumn, ...] = ()

    @property
    def reciprocal(self) -> bool:
        return self.reply_within is not None

    @property
    def one_population(self) -> bool:
        """Whether everyone acts as a user, and is acted on as an item. A person then has one code on both sides."""
        return self.reciprocal and not self.has_actors

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that models read, and that every event of this log carries."""
        present = {TYPE: bool(self.types), VALUE: self.has_values}
        return tuple(name for name, is_there in present.items() if is_there)

    @property
    def type_names(self) -> tuple[str, ...]:
        """What each code stands for. Negative codes count from the end."""
        return (*self.types, *self.negative, HIDE)

    @property
    def selective(self) -> bool:
        """Whether some events may be no targets."""
        return len(self.target) < len(self.types) or self.min_value is not None

    def owns(self, fields: Fields, count: int) -> np.ndarray:
        """For each of `count` events, whether its user has the item afterwards."""
        chosen = ~is_negative(fields, count)
        if len(self.target) == len(self.types):
            return chosen
        return chosen & np.array([name in self.target for name in self.type_names])[fields[TYPE]]

    def is_target(self, fields: Fields, count: int) -> np.ndarray:
        """For each of `count` events, whether lists are evaluated on it. A blank value reaches no minimum."""
        owned = self.owns(fields, count)
        if self.min_value is None:
            return owned
        return owned & (fields[VALUE] >= np.float32(self.min_value))

    def type_code(self, name: str | None) -> int:
        """An event without a type has the first target type. Letter case and outer spaces do not matter."""
        names = self.type_names
        if name is None:
            return self.types.index(self.target[0]) if self.types else 0
        folded = [known.casefold() for known in names]
        if name.strip().casefold() not in folded:
            if not self.types:
                raise EnsueError(f"The model was fitted without event types, so it cannot read the type '{name}'.")
            raise unknown_name("event type", name, names)
        place = names.index(name) if name in names else folded.index(name.strip().casefold())
        return place if place < len(self.types) else place - len(names)

    def coded(self, log: Log) -> Log:
        """The log with these codes for its types and its context."""
        log = self.with_context(log)
        if self.one_population:
            fields = dict(log.fields)
            by_item = fields.pop(ACTOR, 0) != 0
            log = replace(log.as_one_population(by_item), fields=fields)
        if TYPE not in log.fields:
            return log
        codes = np.array([self.type_code(name) for name in log.types], dtype=np.int16)
        return replace(log, fields=log.fields | {TYPE: codes[log.fields[TYPE]]}, types=self.type_names)

    def with_context(self, log: Log) -> Log:
        """With these codes for its context, and without any other column of it."""
        if not any(name.startswith(PREFIX) for name in log.labels):
            return log
        fields = {name: values for name, values in log.fields.items() if not name.startswith(PREFIX)}
        labels = {name: texts for name, texts in log.labels.items() if not name.startswith(PREFIX)}
        for column in self.context:
            if column.field in log.labels:
                fields[column.field] = column.encode(log.labels[column.field])[log.fields[column.field]]
                labels[column.field] = ["", *column.values]
        return replace(log, fields=fields, labels=labels)

    def encode(self, types: Iterable[str | None], values: Iterable[float | None]) -> dict[str, np.ndarray]:
        """The fields of events as callers give them, with None for what they left out."""
        codes = np.array([self.type_code(name) for name in types], dtype=np.int16)
        numbers = np.array([np.nan if value is None else value for value in values], dtype=np.float32)
        if not self.has_values and not np.isnan(numbers).all():
            raise EnsueError("The model was fitted without event values, so it cannot read one.")
        return self.readable(codes, numbers)

    def readable(self, codes: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
        """Those of the two fields that a model reads. One without types still has to know a hide."""
        fields = {TYPE if self.types else HIDE: codes} if self.types or codes.any() else {}
        return fields | {VALUE: values} if self.has_values else fields

    def names_in(self, fields: Fields, count: int) -> list[str | None]:
        """The type of each of `count` events, or None."""
        if self.types:
            return [self.type_names[code] for code in fields[TYPE].tolist()]
        return [HIDE if code else None for code in fields.get(HIDE, np.zeros(count))]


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

    @property
    def sides(self) -> tuple[Side, ...]:
        return sides_of(self.two_sided, self.feedback)


def sides_of(two_sided: bool, feedback: Feedback) -> tuple[Side, ...]:
    """Those that have a model of their own."""
    return SIDES if two_sided and not feedback.one_population else ("user",)
