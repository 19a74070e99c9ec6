"""A PostgreSQL server of one's own, in a temporary folder, for tests and benchmarks."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

_OWNER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root


def programs() -> Path | None:
    """The folder of PostgreSQL's programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).parent if found else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, folder: Path) -> None:
        self._folder, self._port, self.password = folder, free_port(), secrets.token_hex(8)
        (folder / "password").write_text(self.password)
        if _OWNER:
            shutil.chown(folder, _OWNER)
        self._run("initdb", "--username=ensue", "--pwfile=password", "--auth=password", "--encoding=UTF8", "--no-sync")

    def _run(self, program: str, *arguments: str, check: bool = True) -> None:
        folder = programs()
        if folder is None:
            raise RuntimeError("Install PostgreSQL, for example with: apt-get install postgresql")
        command = [folder / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=_OWNER, check=check, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c shared_buffers=32MB"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def crash(self) -> None:
        """Stop at once, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--mode=immediate", check=False)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://ensue:{self.password}@127.0.0.1:{self._port}/{database}"

    def new_database(self) -> str:
        """The URL of an empty one."""
        name = f"store_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.crash()
