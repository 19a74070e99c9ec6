"""ensue serve"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from ensue.cli import flags
from ensue.cli.extras import needing_extra
from ensue.progress import progress_bars


def serve(
    model: flags.ModelFile,
    host: Annotated[str, Option(help="Beyond loopback, set ENSUE_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    store: Annotated[Path | None, Option(help="The SQLite file of live events. By default MODEL.db.")] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A host name that callers use; repeat for more.")
    ] = None,
    no_api_key: Annotated[bool, Option("--no-api-key", help="Allow any address without an API key.")] = False,
    access_log: Annotated[bool, Option("--access-log", help="Print each request, with the ids in its query.")] = False,
    device: flags.Device = "cpu",
) -> None:
    """Answer over HTTP, take live events, and pick up the model file whenever it is replaced."""
    with needing_extra("serve"):
        from ensue.server import process
    from ensue.server.guard import KEY_VARIABLE, Access
    from ensue.storage.live import default_store
    from ensue.training.processes import choose_device

    names = {name.lower() for name in allow_host or ()}
    access = Access(os.environ.get(KEY_VARIABLE, "").strip() or None, names, no_api_key)
    with (
        process.listen(host, port, access) as listener,
        progress_bars(drawn=False) as watcher,
        suppress(KeyboardInterrupt),
    ):
        process.serve(
            model, store or default_store(model), listener, access, choose_device(device), watcher, access_log
        )
