"""The socket that a server listens on, and its sharing between workers."""

import socket
import sys

from ensue.errors import EnsueError
from ensue.server.guard import Access

# Of workers that accept from one socket, the first to wake takes a client's whole pool of connections. Linux can give
# each its own socket, and deal the connections out.
_SOCKET_FOR_EACH_WORKER = sys.platform == "linux"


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
    if ":" in address:
        address = f"[{address}]"
    return f"http://{address}:{port}"


def shared(listener: socket.socket) -> socket.socket:
    """What the workers' parent holds: the listener, or in its place a socket that only keeps its port reserved."""
    if not _SOCKET_FOR_EACH_WORKER:
        return listener
    address = listener.getsockname()
    listener.close()
    reserved = socket.socket(listener.family)
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        reserved.setsockopt(socket.SOL_SOCKET, option, 1)
    if reserved.family == socket.AF_INET6:
        reserved.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    reserved.bind(address)
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)  # so that another server finds the port taken
    return reserved


def own_listener(held: socket.socket) -> socket.socket:
    """A worker's listener, from the socket that `shared` gave its parent."""
    if not _SOCKET_FOR_EACH_WORKER:
        return held
    listener = socket.create_server(held.getsockname(), family=held.family, reuse_port=True)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
