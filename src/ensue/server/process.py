"""The server as a process: its socket, and the settings that keep requests quick."""

import gc
import socket
import sys
from pathlib import Path

import torch
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ensue.errors import EnsueError
from ensue.server.app import make_app
from ensue.server.guard import Access
from ensue.server.limits import MAX_CONNECTIONS, MAX_HEAD_BYTES
from ensue.server.service import Service
from ensue.watcher import Watcher

_SWITCH_SECONDS = 0.0002


class _BoundedHeads(HttpToolsProtocol):
    """The parser alone would hold headers of any length, before the API key is ever asked for."""

    _head_bytes: int | None = 0  # None within a body

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if (self._head_bytes or 0) > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The address and headers may have {MAX_HEAD_BYTES:,} bytes. POST long lists.")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


def listen(host: str, port: int, access: Access) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        access.check_address(str(address[0]))
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise EnsueError(f"Cannot listen on {host}, port {port}: {error}. Give another --host or --port.") from None
    # Connections inherit this. Without it, a reply's body waits some 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://{f'[{address}]' if ':' in address else address}:{port}"


def http_server(app: ASGIApp, access_log: bool = False) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=_BoundedHeads,
            ws="none",
            lifespan="on",
            log_level="info" if access_log else "warning",
            access_log=access_log,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_keep_alive=75,  # longer than a proxy's usual 60 s, so that it is the proxy that closes
            timeout_graceful_shutdown=10,
        )
    )


def serve(
    model: Path,
    store: Path,
    listener: socket.socket,
    access: Access,
    device: torch.device,
    watcher: Watcher,
    access_log: bool,
) -> None:
    """Until interrupted. Changes settings of the whole process."""
    torch.set_num_threads(1)  # one request is too small to share out
    # Every array operation gives up the interpreter, and would wait 5 ms to get it back from a loading thread.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # before loading, so that a replaced model can still be collected
    service = Service(model, store, device, watcher)
    server = http_server(make_app(service, access), access_log)
    watcher.note(f"Live events are kept in {store}; {service.edition.live_events:,} are not in the model file yet.")
    watcher.note(f"Serving {model} at {url_of(listener)} (Ctrl-C stops it).")
    server.run([listener])
