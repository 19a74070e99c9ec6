"""ensue similar"""

from typing import Annotated

from typer import Option

from ensue.cli import flags, lists
from ensue.cli.query_flags import ListFlags, with_query_flags
from ensue.progress import progress_bars


@flags.with_flag_groups
@with_query_flags
def similar(
    model: flags.ModelFile,
    item: Annotated[str, Option(metavar="ID", help="The item to compare with.")],
    *,
    options: ListFlags,
    items: lists.Items = None,
    output: lists.Output,
    device: flags.Device = "auto",
) -> None:
    """List the items that are most like one item."""
    output.check([model, items, *options.files])

    from ensue.engine.listing import Listing

    with progress_bars(drawn=False) as callback:
        engine = lists.open_engine(model, device, callback, items)
        output.write([Listing(engine, callback, options.parsed(engine.artifact.reading)).similar(item)])
