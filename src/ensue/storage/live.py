"""The live store: the events that a server has acknowledged, in one SQLite file that several processes may share."""

import sqlite3
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ensue.core.ids import Ids
from ensue.core.log import Log
from ensue.errors import EnsueError
from ensue.io.reading import event_key

FORMAT_VERSION = 1
_APPLICATION_ID = b"Ensu"
_LOCK_SECONDS = 30
_FETCH_ROWS = 2048
_SCHEMA = (
    # AUTOINCREMENT never reuses the position of an erased event, so a reader can go on from where it stopped.
    "CREATE TABLE events (position INTEGER PRIMARY KEY AUTOINCREMENT,"
    " user TEXT NOT NULL, item TEXT NOT NULL, time INTEGER NOT NULL, key INTEGER)",
    "CREATE UNIQUE INDEX by_key ON events (key) WHERE key IS NOT NULL",
    "CREATE INDEX by_content ON events (user, item, time)",
    "CREATE TABLE erasures (count INTEGER NOT NULL)",
    "INSERT INTO erasures VALUES (0)",
    f"PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class StoreError(EnsueError):
    """The store cannot be read or written at present."""


class LiveEvent(NamedTuple):
    user: str
    item: str
    time: int  # nanoseconds
    id: str | None = None


def default_store(model_path: str | Path) -> Path:
    return Path(f"{model_path}.db")


def is_store(path: str | Path) -> bool:
    """By the file's header. Ask before opening the store: closing any handle to a file drops the process's locks."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3\0") and header[68:] == _APPLICATION_ID


class LiveStore:
    """Makes the file if there is none. For one thread at a time."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with self._explained():
            self._database = sqlite3.connect(
                self.path.absolute(), timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            with self._explained():
                self._prepare()
        except EnsueError:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    def append(self, events: Sequence[LiveEvent]) -> list[int | None]:
        """All or none, and on disk when this returns. Gives each one's position, or None if its id was here before."""
        insert = "INSERT OR IGNORE INTO events (user, item, time, key) VALUES (?, ?, ?, ?)"
        with self._explained(), self._transaction():
            cursors = (self._database.execute(insert, (*event[:3], _signed_key(event.id))) for event in events)
            return [cursor.lastrowid if cursor.rowcount else None for cursor in cursors]

    def log(self) -> Log:
        """Every event, in the order of arrival."""
        return self.since(0)[1]

    def since(self, position: int) -> tuple[np.ndarray, Log]:
        """(positions, log) of the events after `position`, led by any earlier ones that they repeat exactly.

        Those earlier ones say which occurrence of its user, item and time each later event is.
        """
        repeated = "WHERE (user, item, time) IN (SELECT user, item, time FROM events WHERE position > ?)"
        query = f"SELECT position, time, ifnull(key, 0), user, item FROM events {repeated * bool(position)} ORDER BY 1"
        users, items, columns = Ids(), Ids(), [array("q") for _ in range(5)]
        with self._explained():
            cursor = self._database.execute(query, (position,) if position else ())
            while rows := cursor.fetchmany(_FETCH_ROWS):
                *numbers, user_texts, item_texts = zip(*rows, strict=True)
                codes = users.add(user_texts).tolist(), items.add(item_texts).tolist()
                for column, values in zip(columns, (*numbers, *codes), strict=True):
                    column.extend(values)
        positions, times, keys, user, item = (np.array(column, dtype=np.int64) for column in columns)
        log = Log(user.astype(np.int32), item.astype(np.int32), times, users, items, event_keys=keys.view(np.uint64))
        return positions, log

    def erasures(self) -> int:
        """A number that rises whenever events are erased, so that a reader knows to start again."""
        with self._explained():
            return self._value("SELECT count FROM erasures")

    def forget(self, users: Sequence[str], items: Sequence[str]) -> None:
        """Erase these users' and items' events, and leave no trace of them in the file or its journal."""
        with self._explained():
            with self._transaction():
                erased = sum(
                    self._database.executemany(f"DELETE FROM events WHERE {side} = ?", zip(texts)).rowcount
                    for side, texts in (("user", users), ("item", items))
                )
                self._database.execute("UPDATE erasures SET count = count + ?", (erased,))
            self._database.execute("VACUUM")  # a page that was split can keep stale copies of its rows
            if not _in_time(lambda: not self._value("PRAGMA wal_checkpoint(TRUNCATE)")):
                raise StoreError(f"Another program is reading {self.path}. Close it, and forget again.")

    def _prepare(self) -> None:
        # The schema comes before the switch to a write-ahead log, so the file's own header always names it.
        if self._is_blank():
            with self._transaction():
                for statement in _SCHEMA if self._is_blank() else ():
                    self._database.execute(statement)
        if self._value("PRAGMA application_id") != int.from_bytes(_APPLICATION_ID):
            raise EnsueError(f"{self.path} is another program's file, not an Ensue live store. Give another --store.")
        if (version := self._value("PRAGMA user_version")) > FORMAT_VERSION:
            raise EnsueError(
                f"{self.path} has format version {version}, and this Ensue reads up to {FORMAT_VERSION}. Upgrade Ensue."
            )
        if not _in_time(self._switch_to_log):
            raise StoreError(f"Another program has locked {self.path}. Close it, or give another --store.")
        for setting in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
            self._database.execute(f"PRAGMA {setting}")

    def _switch_to_log(self) -> bool:
        """False while another connection writes: for this change, SQLite does not wait out its timeout."""
        try:
            self._database.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    def _is_blank(self) -> bool:
        return not (self._value("SELECT count(*) FROM sqlite_master") or self._value("PRAGMA application_id"))

    def _value(self, query: str) -> int:
        return self._database.execute(query).fetchall()[0][0]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._database:  # commits, or rolls back
            self._database.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"Cannot use the live store {self.path}: {error}. Check that its folder exists, may be written to and "
                "has room, or give another --store."
            ) from None
        except sqlite3.DatabaseError as error:
            raise StoreError(
                f"{self.path} is damaged, or not an Ensue live store ({error}). Restore it, or give another --store."
            ) from None


def _in_time(attempt: Callable[[], bool]) -> bool:
    """Whether the attempt succeeds within the time that a lock is waited for."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _signed_key(text: str | None) -> int | None:
    """The bits of `event_key` as the signed integer that SQLite holds."""
    return None if text is None else (event_key(text) + 2**63) % 2**64 - 2**63
