"""ensue recommend"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ensue.cli import flags
from ensue.cli.terminal import print_table, progress_bars, say
from ensue.errors import EnsueError, unknown_name

if TYPE_CHECKING:
    from ensue.data.frames import Columns

_FORMATS = ("table", "csv", "json", "parquet")
_TABLE_ROWS = 5000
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
    form = _format(form, out)
    if out:
        flags.check_output(out, [model, queries, titles])

    from ensue.data.reading import read_id_list, read_queries, read_titles
    from ensue.data.writing import write_lists
    from ensue.recommender.advisor import Advisor, Request
    from ensue.recommender.listing import Listing
    from ensue.storage.model_file import load
    from ensue.training.processes import choose_device

    advisor = Advisor(load(model, choose_device(device)))
    advisor.saved.corpus.titles.update(read_titles(titles) if titles else {})
    time = None if at is None else advisor.parse_time(at)
    kept, dropped, events = (None if text is None else read_id_list(text) for text in (only, exclude, history))
    with progress_bars() as watcher:
        listing = Listing(advisor, watcher, k, kept, dropped, explain, ahead or (everyone and at is None))
        if everyone:
            chunks = listing.market(time, _capacity(capacity)) if market else listing.both_sides(time)
        elif queries:
            asked = read_queries(queries, advisor.time_unit, advisor.time_order)
            times = [time] * len(asked.ids) if asked.times is None else asked.times.tolist()
            chunks = listing.lists(asked.side, list(map(Request, asked.ids, times)))
        else:
            requests = [Request(asker, time, events or ()) for asker in user or item or ()] or [
                Request(None, time, events or ())
            ]
            chunks = listing.lists("item" if item else "user", requests)
        if out:
            write_lists(chunks, form, out)
    if out:
        say(f"Wrote {out}.")
    elif form == "table":
        show_lists(chunks)
    else:
        write_lists(chunks, form, None)


def show_lists(chunks: Iterable["Columns"]) -> None:
    for chunk in chunks:
        shown = {
            name: values
            for name, values in chunk.items()
            if name != "query" and any(each is not None for each in values)
        }
        if len(chunk["score"]) > _TABLE_ROWS:
            shown = {name: values[:_TABLE_ROWS] for name, values in shown.items()}
        if shown:
            shown["score"] = [f"{score:.4g}" for score in shown["score"]]
            print_table(list(shown), zip(*shown.values(), strict=True), ("rank", "score"))
        if len(chunk["score"]) > _TABLE_ROWS:
            say(f"A table stops at {_TABLE_ROWS:,} rows. For all of them, use --out FILE or --format csv.")
            return


def _format(given: str | None, out: Path | None) -> str:
    suffix = out.suffix.lower().removeprefix(".") if out else "table"
    form = given.lower() if given else suffix if suffix in _FORMATS else "csv"
    if form not in _FORMATS:
        raise unknown_name("format", form, _FORMATS)
    if out and form == "table":
        raise EnsueError("A table is for the terminal. With --out, use --format csv, json or parquet.")
    return form


def _capacity(text: str | None) -> float | dict[str, float] | None:
    from ensue.data.reading import read_titles

    try:
        if text and text.startswith("@"):  # two columns of id and value, like a file of titles
            return {key: float(value) for key, value in read_titles(text[1:]).items()}
        return float(text) if text else None
    except EnsueError:
        raise
    except ValueError:
        raise EnsueError("--capacity takes a number, or @FILE with the two columns id and capacity.") from None
