"""ensue recommend"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ensue.cli import flags
from ensue.cli.terminal import print_table
from ensue.errors import EnsueError, unknown_name
from ensue.progress import progress_bars, say

if TYPE_CHECKING:
    from ensue.io.frames import Columns

_FORMATS = ("table", "csv", "json", "parquet")
_OTHER_FORMATS = ("gz", "zip", "xls", "xlsx", "tsv", "jsonl", "ndjson")  # CSV under such a name would mislead
Filter = Annotated[str | None, Option(metavar="IDS", help="Ids as a,b,c or @FILE.")]


def recommend(
    model: flags.ModelFile,
    user: Annotated[list[str] | None, Option(metavar="ID", help="A list for this user; repeat for more.")] = None,
    item: Annotated[list[str] | None, Option(metavar="ID", help="A list for this member of the second side.")] = None,
    history: Annotated[str | None, Option(metavar="A,B,C", help="A list for this history, oldest first.")] = None,
    queries: Annotated[Path | None, Option(metavar="FILE", help="Rows of user (or item) and optionally time.")] = None,
    everyone: Annotated[bool, Option("--all", help="A list for everyone; without --at, made ahead of time.")] = False,
    at: Annotated[str | None, Option(metavar="TIME", help="A time or now. By default the log's latest event.")] = None,
    ahead: Annotated[bool, Option("--ahead", help="The lists are for later use, at an unknown time.")] = False,
    k: Annotated[int, Option("-k", help="Items in each list.")] = 10,
    only: Filter = None,
    exclude: Filter = None,
    explain: Annotated[bool, Option("--explain", help="Say what raised each item most.")] = False,
    market: Annotated[bool, Option("--market", help="With --all: re-rank both sides' lists together.")] = False,
    capacity: Annotated[
        str | None, Option(metavar="N|@FILE", help="Matches per person: a number, or id,number rows.")
    ] = None,
    titles: flags.Titles = None,
    form: Annotated[
        str | None, Option("--format", help="table, csv, json or parquet. By default told by --out.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write to this file.")] = None,
    device: flags.Device = "auto",
) -> None:
    """List what comes next."""
    if sum(map(bool, (user, item, queries, everyone, history is not None and not (user or item)))) != 1:
        raise EnsueError("Say whom the lists are for, with one of --user, --item, --history, --queries and --all.")
    if (market and not everyone) or (capacity and not market):
        raise EnsueError("--market goes with --all, and --capacity with --market.")
    form, room = _format(form, out), _capacity(capacity)
    if out:
        files = [text[1:] for text in (only, exclude, history, capacity) if text and text.startswith("@")]
        flags.check_output(out, [model, queries, titles, *files])

    from ensue.engine.engine import Engine, Request
    from ensue.engine.listing import Listing
    from ensue.io.reading import read_id_list, read_queries, read_titles
    from ensue.io.writing import write_lists
    from ensue.storage.model_file import load
    from ensue.training.processes import choose_device

    engine = Engine(load(model, choose_device(device)))
    engine.saved.corpus.titles.update(read_titles(titles) if titles else {})
    time = None if at is None else engine.parse_time(at)
    kept, dropped, events = (None if text is None else read_id_list(text) for text in (only, exclude, history))
    with progress_bars(drawn=out is not None) as watcher:  # a bar would be drawn over the lists
        listing = Listing(engine, watcher, k, kept, dropped, explain, ahead or (everyone and at is None))
        if everyone:
            chunks = listing.market(time, room) if market else listing.both_sides(time)
        elif queries:
            asked = read_queries(queries, engine.saved.reading)
            if asked.times is not None and at is not None:
                raise EnsueError(f"{queries} has times of its own. Leave out --at, or the file's time column.")
            times = [time] * len(asked.ids) if asked.times is None else asked.times.tolist()
            chunks = listing.lists(asked.side, list(map(Request, asked.ids, times)))
        else:
            askers: Sequence[str | None] = user or item or (None,)
            chunks = listing.lists("item" if item else "user", [Request(each, time, events or ()) for each in askers])
        if form == "table":
            show_lists(chunks)
        else:
            write_lists(chunks, form, out)
    if out:
        say(f"Wrote {out}.")


def show_lists(chunks: Iterable["Columns"]) -> None:
    for chunk in chunks:
        shown = {
            name: values
            for name, values in chunk.items()
            if name != "query" and any(each is not None for each in values)
        }
        if shown:
            shown["score"] = [f"{score:.4g}" for score in shown["score"]]
            print_table(list(shown), zip(*shown.values(), strict=True), ("rank", "score"))


def _format(given: str | None, out: Path | None) -> str:
    suffix = out.suffix.lower().removeprefix(".") if out else "table"
    form = given.lower() if given else suffix if suffix in _FORMATS + _OTHER_FORMATS else "csv"
    if form not in _FORMATS:
        raise unknown_name("format", form, _FORMATS)
    if out and form == "table":
        raise EnsueError("A table is for the terminal. With --out, use --format csv, json or parquet.")
    return form


def _capacity(text: str | None) -> float | dict[str, float] | None:
    from ensue.io.reading import read_titles

    try:
        if text and text.startswith("@"):  # two columns of id and value, like a file of titles
            return {key: float(value) for key, value in read_titles(text[1:]).items()}
        return float(text) if text else None
    except EnsueError:
        raise
    except ValueError:
        raise EnsueError("--capacity takes a number, or @FILE with the two columns id and capacity.") from None
