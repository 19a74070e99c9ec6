"""What a user can say about how to read a log."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ensue.errors import EnsueError
from ensue.io.reading.instants import is_pattern, parse_time

T = TypeVar("T")
Column = str | int | None  # a name, a position from 1, or None to look for the usual names


@dataclass(frozen=True)
class ReadOptions:
    user: Column = None
    item: Column = None
    time: Column = None  # "none" takes the order of the rows
    title: Column = None  # read only when given
    event_id: Column = None  # read when given, or when a column is named event_id; "none" reads none
    time_unit: str | None = None  # s, ms, us, ns, or excel for a spreadsheet's serial days
    time_format: str | None = None  # day-first, month-first, year-first, or a strptime pattern
    where: str | None = None  # a SQL condition on the log's own columns
    type: Column = None  # read only when given
    value: Column = None  # read only when given
    encoding: str | None = None  # of text files
    null: str | Sequence[str] | None = None  # cells that stand for a blank
    keep_stray_times: bool | None = None

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise EnsueError(f"--encoding cannot be {self.encoding!r}. Give one such as utf-8 or cp1252.") from None

    def reads(self, role: str) -> bool:
        """Whether a column was given for "title", "type" or "value"."""
        return getattr(self, role) is not None and not _is_none(getattr(self, role))

    @property
    def null_markers(self) -> Sequence[str]:
        return [self.null] if isinstance(self.null, str) else self.null or []

    @property
    def given(self) -> list[str | int]:
        """The columns that were given, for any role."""
        columns = (self.user, self.item, self.time, self.title, self.event_id, self.type, self.value)
        return [column for column in columns if column is not None and not _is_none(column)]

    @property
    def clock(self) -> bool:
        return not _is_none(self.time)

    @property
    def event_ids(self) -> bool:
        return not _is_none(self.event_id)

    @property
    def column_names(self) -> list[str]:
        """The names given, which help to find the header among title lines."""
        return [name for name in self.given if isinstance(name, str) and not name.isdecimal()]

    def parse_time(self, value: Any) -> int:
        return self.as_in_the_log(lambda unit, time_format: parse_time(value, unit, time_format))

    def as_in_the_log(self, read: Callable[[str | None, str | None], T]) -> T:
        """Times outside the log, read with its unit and format. Those that miss its pattern may be ISO or Unix time."""
        unit = self.time_unit if self.clock else "s"
        if not is_pattern(self.time_format):
            return read(unit, self.time_format)
        with suppress(EnsueError):
            return read(unit, self.time_format)
        return read(unit, None)


def _is_none(column: Column) -> bool:
    return isinstance(column, str) and column.lower() == "none"
