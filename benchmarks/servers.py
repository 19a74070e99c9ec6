"""A server in a process of its own, and a light client for it."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ENSUE = sys.executable, "-m", "ensue"
_LENGTH = re.compile(rb"content-length: (\d+)")


class Client:
    """One keep-alive connection, light enough that the times are the server's."""

    def __init__(self, port: int, key: str = "") -> None:
        self._key = key
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        self._socket.close()

    def send(self, path: str, body: Any = None) -> bytes:
        """The reply's body. A GET, or with a body a POST; any status but 200 is a RuntimeError."""
        method, content = ("GET", "") if body is None else ("POST", json.dumps(body))
        headers = f"host: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: {len(content)}"
        if self._key:
            headers += f"\r\nauthorization: Bearer {self._key}"
        self._socket.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode())
        received = b""
        while chunk := self._socket.recv(1 << 16):
            received += chunk
            head, ended, reply = received.partition(b"\r\n\r\n")
            if ended and len(reply) == int(_LENGTH.findall(head)[0]):
                if not head.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(received.decode())
                return reply
        raise ConnectionError("The server closed the connection.")

    def json(self, path: str, body: Any = None) -> Any:
        return json.loads(self.send(path, body))


@contextmanager
def started(model: str | Path, store: Path, *flags: str) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """(process, port) of `ensue serve` on a free loopback port."""
    command = [*ENSUE, "serve", str(model), "--port", "0", "--store", str(store), *flags]
    notes = store.with_suffix(".txt")
    with (
        notes.open("w") as file,
        subprocess.Popen(command, stderr=file, env=os.environ | {"ENSUE_API_KEY": ""}) as process,
    ):
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:(\d+) ", notes.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(notes.read_text())
                time.sleep(0.05)
            yield process, int(found[1])
        finally:
            process.terminate()
