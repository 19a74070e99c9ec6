"""The server as a process: its socket, its workers, and the settings that keep requests quick."""

import gc
import socket
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
import uvicorn
from starlette.types import ASGIApp

from ensue.models.registry import PLUGIN_FILES, load_plugin
from ensue.progress import progress_bars, say
from ensue.server import limits
from ensue.server.app import make_app
from ensue.server.connection import Connection
from ensue.server.guard import Access
from ensue.server.service import Service
from ensue.server.settings import Settings
from ensue.server.sockets import own_listener, shared, url_of
from ensue.server.workers import Worker, supervise
from ensue.storage.live import store_name
from ensue.workflows.outcomes import MAIN

_SWITCH_SECONDS = 0.0002


def http_server(app: ASGIApp, access_log: bool = False) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            lifespan="on",
            log_level="info" if access_log else "warning",
            access_log=access_log,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=limits.MAX_CONNECTIONS,
            timeout_keep_alive=75,  # longer than a proxy's usual 60 s, so that it is the proxy that closes
            timeout_graceful_shutdown=10,
        )
    )


def serve(settings: Settings, listener: socket.socket, access: Access) -> None:
    """Until interrupted. Changes settings of the whole process."""

    url = url_of(listener)

    def ready(summary: str) -> None:
        say(summary)
        say(f"Serving {settings.model} at {url} (Ctrl-C stops it).")

    _allow_open_files(2 * limits.MAX_CONNECTIONS)
    gc.freeze()  # before loading, so that a replaced model can still be collected
    if settings.workers == 1:
        _work(settings, listener, access, Worker(), ready)
    else:
        with shared(listener) as held:
            supervise(partial(_work, settings, held, access, plugins=PLUGIN_FILES), settings.workers, ready)


def _work(
    settings: Settings,
    listener: socket.socket,
    access: Access,
    worker: Worker,
    ready: Callable[[str], None],
    plugins: Sequence[Path] = (),
) -> None:
    for path in plugins:  # a worker that is spawned, and not forked, starts without them
        load_plugin(path)
    torch.set_num_threads(1)  # one request is too small to share out
    torch.set_grad_enabled(False)
    # Every array operation gives up the interpreter, and would wait 5 ms to get it back from a loading thread.
    sys.setswitchinterval(_SWITCH_SECONDS)
    with progress_bars(drawn=False) as callback:
        service = Service(settings, callback, worker)
        server = http_server(make_app(service, access), settings.access_log)
        if settings.workers > 1:
            listener = own_listener(listener)  # only now, so that no connection waits for a worker that is loading
        waiting = service.versions[MAIN].live_events
        ready(f"Live events are kept in {store_name(settings.store)}; {waiting:,} are not in the model file yet.")
        server.run([listener])


def _allow_open_files(count: int) -> None:
    """The usual limit of 1,024 would be reached before the limit on connections."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
