"""The store in one SQLite file, which the processes of one host may share.

It has a rollback journal. A write-ahead log needs shared memory, which network file systems and the mounts of virtual
machines lack, and would be applied to a backup that is copied over the file.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ensue.errors import EnsueError
from ensue.io.atomic import copy_permissions
from ensue.storage.live.database import LOCK_SECONDS, Database, Values
from ensue.storage.live.records import StoreError
from ensue.storage.live.schema import FORMAT_VERSION
from ensue.storage.migrations.live_store import sqlite_steps

_APPLICATION_ID = b"Ensu"
_QUICKLY_REWRITTEN = 32 << 20  # bytes
_SETTINGS = ("synchronous = EXTRA", "fullfsync = ON", "secure_delete = ON", "cell_size_check = ON")


def is_store(path: str | Path) -> bool:
    """By the file's header. Ask before opening the store: closing any handle to a file drops the process's locks."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3\0") and header[68:] == _APPLICATION_ID


class SQLite(Database):
    def __init__(self, path: Path, create: bool = True, like: Path | None = None) -> None:
        self.name = str(path)
        self._path = path.resolve()
        if not create and not path.is_file():
            raise StoreError(f"There is no live store {path}. Give the file that `ensue serve --store` writes.")
        with ExitStack() as stack, self._explained():
            if like is not None:
                _create_like(self._path, like)
            connection = sqlite3.connect(self._path, LOCK_SECONDS, isolation_level=None, check_same_thread=False)
            self._connection = stack.enter_context(closing(connection))
            self._identity = _file_identity(self._path)
            self._prepare()
            stack.pop_all()

    def close(self) -> None:
        self._connection.close()

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[Values]:
        if not self._connection.in_transaction:
            self._check_in_place()
        with self._explained():
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._explained(), self._connection:  # commits, or rolls back
            self.execute("BEGIN IMMEDIATE")
            yield
        self._check_in_place()

    def scrub(self, people: bool) -> None:
        """Deleted rows are overwritten. But a page that was split may keep stale copies of them.

        Only a rewrite clears those, and writers wait for it.
        """
        if people or self._path.stat().st_size < _QUICKLY_REWRITTEN:
            self.execute("VACUUM")

    def check(self) -> None:
        finding = self.execute("PRAGMA quick_check(1)")[0][0]
        if finding != "ok":
            raise self._damaged(finding.splitlines()[-1])

    def _prepare(self) -> None:
        version = self._version()  # first, so that another program's file is left as it is
        for setting in (*_SETTINGS, "journal_mode = DELETE"):
            self.execute(f"PRAGMA {setting}")
        if version < FORMAT_VERSION:
            with self.writing():
                self._bring_up_to_date()

    def _bring_up_to_date(self) -> None:
        version = self._version()  # another process may have been first
        if version:
            for statement in sqlite_steps(version):
                self.execute(statement)
        else:
            self.create("INTEGER")  # by this name, a primary key is the row's own number
        self.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}")
        self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _version(self) -> int:
        """0 for an empty file."""
        tables, application, version = self.execute(
            "SELECT (SELECT count(*) FROM sqlite_master), * FROM pragma_application_id, pragma_user_version"
        )[0]
        if not tables and not application:
            return 0
        if application != int.from_bytes(_APPLICATION_ID):
            raise EnsueError(f"{self.name} is another program's file, not an Ensue live store. Use another file.")
        self.check_version(version)
        return version

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a file that has lost its name, where the next start cannot find it."""
        if _file_identity(self._path) != self._identity:
            raise StoreError(
                f"The live store {self.name} was deleted, moved or replaced. Put it back, or restart the server."
            )

    def _damaged(self, cause: object) -> StoreError:
        return StoreError(
            f"{self.name} is damaged, or not an Ensue live store ({cause}). Restore it, or use another store."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                remedy = "Close the other program that uses it, such as a server of an earlier release."
            else:
                remedy = "Check that its folder exists, may be written to and has room."
            raise StoreError(f"Cannot use the live store {self.name}: {error}. {remedy}") from None
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from None


def _create_like(path: Path, like: Path) -> None:
    """Make an empty file, unless there is one, that nobody can read who cannot read `like`."""
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
        with suppress(PermissionError):  # outside that group, the file stays private
            copy_permissions(like, path)
        path.chmod(path.stat().st_mode | 0o600)


def _file_identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
