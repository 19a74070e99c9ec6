"""What a user can say about how to read a log."""

from dataclasses import dataclass

Column = str | int | None  # a name, a position from 1, or None to look for the usual names


@dataclass(frozen=True)
class ReadOptions:
    user: Column = None
    item: Column = None
    time: Column = None  # "none" takes the order of the rows
    title: Column = None  # read only when given
    event_id: Column = None  # read when given, or when a column is named event_id
    time_unit: str | None = None  # s, ms, us, ns, or excel for a spreadsheet's serial days
    time_format: str | None = None  # day-first, month-first, year-first, or a strptime pattern
    where: str | None = None  # a SQL condition on the log's own columns

    @property
    def clock(self) -> bool:
        return not (isinstance(self.time, str) and self.time.lower() == "none")

    @property
    def column_names(self) -> list[str]:
        """The names given, which help to find the header among title lines."""
        given = (self.user, self.item, self.time if self.clock else None, self.title, self.event_id)
        return [name for name in given if isinstance(name, str) and not name.isdecimal()]
