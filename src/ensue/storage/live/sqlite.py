"""The store in one SQLite file, which the processes of one host may share."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ensue.errors import EnsueError
from ensue.storage.live.location import store_files
from ensue.storage.live.records import StoreError
from ensue.storage.live.store import FORMAT_VERSION, INSERT_EVENT, LOCK_SECONDS, Store, Values

_APPLICATION_ID = b"Ensu"
_LOG_BYTES = 4 << 20  # a longer write-ahead log is copied into the file
# The statements that lead to each format version from the one before. They only add, so that a server of the earlier
# version that is still running can go on storing events.
_MIGRATIONS = {
    1: (
        # AUTOINCREMENT never reuses the position of an erased row.
        "CREATE TABLE events (position INTEGER PRIMARY KEY AUTOINCREMENT,"
        " user TEXT NOT NULL, item TEXT NOT NULL, time INTEGER NOT NULL, key INTEGER)",
        "CREATE UNIQUE INDEX by_key ON events (key) WHERE key IS NOT NULL",
        "CREATE INDEX by_content ON events (user, item, time)",
        "CREATE TABLE erasures (count INTEGER NOT NULL)",
        "INSERT INTO erasures VALUES (0)",
        f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}",
    ),
    2: (
        "ALTER TABLE events ADD COLUMN type TEXT",
        "ALTER TABLE events ADD COLUMN value REAL",
        "ALTER TABLE events ADD COLUMN list_id TEXT",
        "CREATE TABLE changes (position INTEGER PRIMARY KEY AUTOINCREMENT,"
        " side TEXT NOT NULL, id TEXT NOT NULL, content TEXT NOT NULL)",
        "CREATE TABLE lists (list_id TEXT PRIMARY KEY, time INTEGER NOT NULL, side TEXT NOT NULL, asker TEXT,"
        " experiment TEXT NOT NULL, variant TEXT NOT NULL, model_version TEXT NOT NULL, items TEXT NOT NULL)",
        "CREATE INDEX lists_by_time ON lists (time)",
        "CREATE TABLE identity (id TEXT NOT NULL)",
        "INSERT INTO identity VALUES (hex(randomblob(16)))",
    ),
}
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",
    "wal_autocheckpoint = 0",  # see _checkpoint
    f"journal_size_limit = {_LOG_BYTES}",
)


def is_store(path: str | Path) -> bool:
    """By the file's header. Ask before opening the store: closing any handle to a file drops the process's locks."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3\0") and header[68:] == _APPLICATION_ID


class SQLiteStore(Store):
    def __init__(self, path: Path, create: bool = True) -> None:
        self.name, self._files = str(path), store_files(path.resolve())
        if not create and not path.is_file():
            raise StoreError(f"There is no live store {path}. Give the file that `ensue serve --store` writes.")
        self._identity: list[tuple[int, int] | None] | None = None
        self._noticed_move = False
        with ExitStack() as stack, self._explained():
            self._database = stack.enter_context(closing(self._connect()))
            self._prepare()
            self._checkpointer = stack.enter_context(closing(self._connect()))
            for connection in (self._database, self._checkpointer):
                connection.execute("SELECT count FROM erasures").fetchall()  # opens the log, while it is in place
            self._identity = self._present_identity()
            stack.pop_all()

    def close(self) -> None:
        self._checkpointer.close()
        self._database.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._files[0], timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        for setting in _SETTINGS:
            connection.execute(f"PRAGMA {setting}")
        return connection

    def _prepare(self) -> None:
        # The schema comes before the switch to a write-ahead log, so the file's own header always names it.
        if self._version() < FORMAT_VERSION:
            with self._transaction():
                for version in range(self._version() + 1, FORMAT_VERSION + 1):  # another process may have been first
                    for statement in (*_MIGRATIONS[version], f"PRAGMA user_version = {version}"):
                        self._database.execute(statement)
        if not _in_time(self._switch_to_log):
            raise StoreError(f"Another program has locked {self.name}. Close it, or use another store.")

    def _version(self) -> int:
        """0 for an empty file."""
        tables, application, version = self._execute(
            "SELECT (SELECT count(*) FROM sqlite_master), * FROM pragma_application_id, pragma_user_version"
        )[0]
        if not tables and not application:
            return 0
        if application != int.from_bytes(_APPLICATION_ID):
            raise EnsueError(f"{self.name} is another program's file, not an Ensue live store. Use another file.")
        self._check_version(version)
        return version

    def _switch_to_log(self) -> bool:
        """False while another connection writes: for this change, SQLite does not wait out its timeout."""
        try:
            self._database.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    def _execute(self, statement: str, values: Sequence[Any] = ()) -> list[Values]:
        if not self._database.in_transaction:
            self._check_in_place()
        with self._explained():
            return self._database.execute(statement, values).fetchall()

    def _insert_events(self, rows: Sequence[Values]) -> list[int | None]:
        cursors = (self._database.execute(INSERT_EVENT, row) for row in rows)
        return [cursor.lastrowid if cursor.rowcount else None for cursor in cursors]

    def _last_positions(self) -> dict[str, int]:
        return dict(self._execute("SELECT name, seq FROM sqlite_sequence"))

    def _continue_after(self, table: str, position: int) -> None:
        self._execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
        self._execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, position))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._check_in_place()
        with self._explained():
            with suppress(FileNotFoundError):
                if self._files[1].stat().st_size > _LOG_BYTES:
                    self._checkpoint()
            with self._transaction():
                yield
        self._check_in_place()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._database:  # commits, or rolls back
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def _checkpoint(self) -> None:
        """Copy the log into the file while holding the write lock.

        SQLite's own checkpoints run without that lock. Up to version 3.51.2, a commit that restarts the log at the
        same instant can then be lost (the "WAL-reset bug").
        """
        with self._transaction():
            self._checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _scrub(self) -> None:
        self._execute("VACUUM")  # a page that was split can keep stale copies of its rows
        # This kind of checkpoint takes the write lock itself.
        if not _in_time(lambda: not self._execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]):
            raise StoreError(
                f"Another program is reading {self.name}, so its journal still holds the erased rows. "
                "Close that program, and forget again."
            )

    def _present_identity(self) -> list[tuple[int, int] | None]:
        return [_file_identity(path) for path in self._files]

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a file that has lost its name, where the next start cannot find it."""
        if self._identity in (None, self._present_identity()):
            self._noticed_move = False
            return
        if not self._noticed_move:
            self._noticed_move = True
            with suppress(sqlite3.Error):
                self._checkpoint()  # a file that was moved without its log gets the latest events
        raise StoreError(
            f"The live store {self.name} was deleted, moved or replaced. Put it back, or restart the server."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"Cannot use the live store {self.name}: {error}. Check that its folder exists, may be written to and "
                "has room."
            ) from None
        except sqlite3.DatabaseError as error:
            raise StoreError(
                f"{self.name} is damaged, or not an Ensue live store ({error}). Restore it, or use another store."
            ) from None


def _file_identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _in_time(attempt: Callable[[], bool]) -> bool:
    """Whether the attempt succeeds within the time that a lock is waited for."""
    deadline = time.monotonic() + LOCK_SECONDS
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
