"""The flags that say how to read a log."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option


@dataclass(frozen=True)
class ReadingFlags:
    user_col: Annotated[str | None, Option(help="A name, or a position from 1. Usual names are found.")] = None
    item_col: Annotated[str | None, Option(help="As --user-col.")] = None
    time_col: Annotated[str | None, Option(help="As --user-col, or none to use the order of the rows.")] = None
    type_col: Annotated[str | None, Option(help="The column of event types, such as view, cart and buy.")] = None
    value_col: Annotated[str | None, Option(help="The column of event values, such as ratings.")] = None
    title_col: Annotated[str | None, Option(help="The column of item titles.")] = None
    event_id_col: Annotated[str | None, Option(help="The ids by which updates know an event, or none.")] = None
    time_unit: Annotated[str | None, Option(help="s, ms, us, ns or excel. By default told by size.")] = None
    time_format: Annotated[str | None, Option(help="day-first, month-first, year-first or a strptime pattern.")] = None
    where: Annotated[str | None, Option(help='Keep the rows that meet a SQL condition: "Quantity > 0".')] = None
    null: Annotated[list[str] | None, Option(metavar="MARKER", help="A cell that means blank; repeat for more.")] = None
    encoding: Annotated[str | None, Option(help="Of text files. By default UTF-8, UTF-16 or Windows-1252.")] = None
    keep_stray_times: Annotated[
        bool | None, Option("--keep-stray-times", help="Keep the few rows whose time is far from all others.")
    ] = None

    def options(self) -> dict[str, Any]:
        return {name.removesuffix("_col"): value for name, value in vars(self).items()}
