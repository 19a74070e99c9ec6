"""What a user can say about how to read a log."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ensue.data.context import MOST_COLUMNS
from ensue.errors import EnsueError, mention
from ensue.io.reading.instants import is_pattern, parse_time
from ensue.io.reading.zones import find_zone
from ensue.options import column, columns, option

T = TypeVar("T")
_ROLES = ("user", "item", "time", "type", "value", "title", "event_id", "visitor", "quantity", "actor")
Column = str | int | None  # a name, a position from 1, or None to look for the usual names


@dataclass(frozen=True)
class ReadOptions:
    user: Column = column("A name, or a position from 1. Usual names are found.")
    item: Column = column("As --user-col.")
    time: Column = column("As --user-col, or none to use the order of the rows.")
    type: Column = column("The column of event types, such as view, cart and buy.")
    value: Column = column("The column of event values, such as ratings.")
    title: Column = column("The column of item titles.")
    event_id: Column = column("The ids by which updates know an event, or none.")
    visitor: Column = column("The column of ids from before a login, or none. Usual names are found.")
    quantity: Column = column("The column in which a number below 0 is a return, or none. Usual names are found.")
    actor: Column = column("The column that says who acted, user or item. It goes with --reciprocal.")
    context: str | Sequence[str] | None = columns("The columns with an event's circumstances, such as its device.")
    time_unit: str | None = option("reading", None, "s, ms, us, ns or excel. By default told by size.")
    time_format: str | None = option("reading", None, "day-first, month-first, year-first or a strptime pattern.")
    time_zone: str | None = option("reading", None, "Of times that give none, such as Europe/Paris. By default UTC.")
    where: str | None = option("reading", None, 'Keep the rows that meet a SQL condition: "Quantity > 0".')
    null: str | Sequence[str] | None = option(
        "reading", None, "A cell that means blank; repeat for more.", "MARKER", list[str] | None
    )
    encoding: str | None = option("reading", None, "Of text files. By default UTF-8, UTF-16 or Windows-1252.")
    decimal: str | None = option("reading", None, ". or , where a catalogue leaves 1.250 in doubt.", "MARK")
    fill_down: bool | None = option("reading", None, "A row without user and time belongs to the order above it.")
    keep_stray_times: bool | None = option("reading", None, "Keep the few rows whose time is far from all others.")

    def __post_init__(self) -> None:
        if self.time_zone is not None and not find_zone(self.time_zone):
            raise EnsueError(
                f"{mention('--time-zone')} cannot be {self.time_zone!r}. Give one such as America/Chicago or +05:30."
            )
        if len(self.context_names) > MOST_COLUMNS:
            raise EnsueError(
                f"{mention('--context-cols')} takes at most {MOST_COLUMNS} columns. Name those that matter most."
            )
        if self.decimal not in (None, ".", ","):
            raise EnsueError(f"{mention('--decimal')} cannot be {self.decimal!r}. Give a point or a comma.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise EnsueError(
                f"{mention('--encoding')} cannot be {self.encoding!r}. Give one such as utf-8 or cp1252."
            ) from None

    def reads(self, role: str) -> bool:
        """Whether a column was given for the role."""
        return getattr(self, role) is not None and not _is_none(getattr(self, role))

    @property
    def context_names(self) -> list[str]:
        names = self.context.split(",") if isinstance(self.context, str) else self.context or ()
        return [name for name in dict.fromkeys(map(str.strip, names)) if name and not _is_none(name)]

    @property
    def null_markers(self) -> Sequence[str]:
        return [self.null] if isinstance(self.null, str) else self.null or []

    @property
    def given(self) -> list[str | int]:
        """The columns that were given, for any role."""
        columns = (*(getattr(self, role) for role in _ROLES), *self.context_names)
        return [column for column in columns if column is not None and not _is_none(column)]

    @property
    def clock(self) -> bool:
        return not _is_none(self.time)

    @property
    def column_names(self) -> list[str]:
        """The names given, which help to find the header among title lines."""
        return [name for name in self.given if isinstance(name, str) and not name.isdecimal()]

    def parse_time(self, value: Any) -> int:
        return self.as_in_the_log(partial(parse_time, value))

    def as_in_the_log(self, read: Callable[[str | None, str | None, str | None], T]) -> T:
        """Times outside the log, read with its unit and format. Those that miss its pattern may be ISO or Unix time."""
        unit = self.time_unit if self.clock else "s"
        if is_pattern(self.time_format):
            with suppress(EnsueError):
                return read(unit, self.time_format, self.time_zone)
        return read(unit, None if is_pattern(self.time_format) else self.time_format, self.time_zone)


def context_roles(names: Sequence[str]) -> dict[str, str]:
    """The names by role. The roles are numbered, since they stand in SQL."""
    return {f"context {number}": name for number, name in enumerate(names)}


def _is_none(column: Column) -> bool:
    return isinstance(column, str) and column.lower() == "none"
