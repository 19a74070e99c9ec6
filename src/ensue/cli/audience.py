"""ensue audience"""

from typing import Annotated

from typer import Option

from ensue.cli import flags, lists
from ensue.cli.query_flags import QueryFlags, with_query_flags
from ensue.progress import progress_bars


@flags.with_flag_groups
@with_query_flags
def audience(
    model: flags.ModelFile,
    item: Annotated[list[str], Option(metavar="ID", help="The item to find users for; repeat for more.")],
    at: lists.At = None,
    *,
    options: QueryFlags,
    items: lists.Items = None,
    users: lists.Users = None,
    output: lists.Output,
    device: flags.Device = "auto",
) -> None:
    """List the users who should hear about an item. Rules name users, and read their columns."""
    output.check([model, items, users, *options.files])

    from ensue.engine.listing import Listing

    with progress_bars(drawn=False) as callback:
        engine = lists.open_engine(model, device, callback, items, users)
        time = None if at is None else engine.parse_time(at)
        output.write([Listing(engine, callback, options.parsed(engine.artifact.reading)).audiences(item, time)])
