"""What every store does, in the SQL that SQLite and PostgreSQL share.

Writers take turns: each holds the store's one write lock from its first row to its commit. Positions therefore become
visible in order, a reader that has seen one has seen all before it, and every server counts events in one order.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, Self

from ensue.data.events import Side, other
from ensue.data.log import Log
from ensue.data.task import Feedback
from ensue.errors import EnsueError
from ensue.io.reading import event_key
from ensue.storage.live.records import Changes, Cursor, LiveEvent, Row, ServedList, Tail, log_of

FORMAT_VERSION = 2
LOCK_SECONDS = 30
COLUMNS = {
    "events": 'position, "user", item, time, key, type, value, list_id',
    "changes": "position, side, id, content",
    "lists": "list_id, time, side, asker, experiment, variant, model_version, items",
}
INSERT_EVENT = (
    'INSERT INTO events ("user", item, time, key, type, value, list_id) VALUES (?, ?, ?, ?, ?, ?, ?)'
    " ON CONFLICT DO NOTHING"
)
_LOG_COLUMNS = 'position, time, coalesce(key, 0), "user", item, type, value'
_PAGE_ROWS = 8192
_STATEMENT_ROWS = 100  # older SQLite takes 999 parameters in a statement
_NO_FEEDBACK = Feedback()

Values = tuple[Any, ...]


class Store(ABC):
    """For one thread at a time. Whatever a method writes is durable when it returns. Failure is a StoreError."""

    name: str  # for messages; it never holds a password

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _execute(self, statement: str, values: Sequence[Any] = ()) -> list[Values]:
        """The rows of one statement, whose parameters are written as question marks."""

    @abstractmethod
    def _writing(self) -> AbstractContextManager[None]:
        """A transaction that holds the write lock."""

    @abstractmethod
    def _insert_events(self, rows: Sequence[Values]) -> list[int | None]:
        """Run INSERT_EVENT for each row, and give the position that it got, if any."""

    @abstractmethod
    def _continue_after(self, table: str, position: int) -> None:
        """Make the table's next position the one after this."""

    @abstractmethod
    def _scrub(self) -> None:
        """Clear away what is left of deleted rows."""

    def append(self, events: Sequence[LiveEvent]) -> list[int | None]:
        """All or none. Gives each one's position, or None if its id was here before."""
        rows = [(*event[:3], _signed_key(event.id), *event[4:]) for event in events]
        with self._writing():
            return self._insert_events(rows)

    def change(self, side: Side, rows: Sequence[Row]) -> None:
        """Add or change catalogue rows, all or none."""
        with self._writing():
            self._insert("changes", "side, id, content", [(side, row[side], json.dumps(row)) for row in rows])

    def log(self, feedback: Feedback = _NO_FEEDBACK) -> Log:
        """Every event in the order of arrival, with the types and values that `feedback` can read."""
        return log_of(self._pages("events", _LOG_COLUMNS), feedback)[1]

    def changes(self, mark: str | None = None) -> Changes:
        """The catalogue changes that a model file with this mark does not hold."""
        start, head = self.start(mark), self.head()
        return Changes(self._changed_rows(start, head), f"{head.store}:{head.change}")

    def head(self) -> Cursor:
        """The cursor after everything that is stored."""
        last = "(SELECT coalesce(max(position), 0) FROM {})".format
        query = f"SELECT id, count, {last('events')}, {last('changes')} FROM identity, erasures"
        return Cursor(*self._execute(query)[0])

    def start(self, mark: str | None = None) -> Cursor:
        """The cursor before every event, and after the catalogue changes that `mark` stands for."""
        head = self.head()
        store, _, position = (mark or "").partition(":")
        return head._replace(event=0, change=min(int(position), head.change) if store == head.store else 0)

    def since(self, cursor: Cursor, feedback: Feedback = _NO_FEEDBACK) -> Tail:
        head = self.head()
        erased = (head.store, head.erasures) != (cursor.store, cursor.erasures)
        restored = head.event < cursor.event or head.change < cursor.change
        pages: Iterable[list[Values]] = []
        if head.event > cursor.event:
            pages = chain([self._repeated(cursor, head)], self._pages("events", _LOG_COLUMNS, cursor.event, head.event))
        positions, log = log_of(pages, feedback)
        return Tail(
            head, log, positions, positions > cursor.event, self._changed_rows(cursor, head), erased or restored
        )

    def append_lists(self, lists: Sequence[tuple[ServedList, Cursor]]) -> int:
        """Store lists, each with the cursor that its server had reached, and say how many were taken.

        Those from before an erasure are left out, since they could name whoever was erased.
        """
        with self._writing():
            erasures = self.head().erasures
            rows = [(*each[:-1], json.dumps(each.items)) for each, cursor in lists if cursor.erasures == erasures]
            self._insert("lists", COLUMNS["lists"], rows)
        return len(rows)

    def expire_lists(self, before: int) -> bool:
        """Delete a bounded number of the lists served before a time, and say whether more may be left."""
        old = "SELECT list_id FROM lists WHERE time < ?"
        if not self._execute(f"{old} LIMIT 1", (before,)):
            return False
        with self._writing():
            self._execute(f"DELETE FROM lists WHERE list_id IN ({old} LIMIT {_PAGE_ROWS})", (before,))
        return True

    def lists(self) -> Iterator[ServedList]:
        for page in self._pages("lists", COLUMNS["lists"], after=""):
            yield from (ServedList._make((*row[:-1], json.loads(row[-1]))) for row in page)

    def events(self) -> Iterator[LiveEvent]:
        """As they were stored, but for their own ids, of which only a hash is kept."""
        for page in self._pages("events", 'position, "user", item, time, NULL, type, value, list_id'):
            yield from (LiveEvent._make(row[1:]) for row in page)

    def ids(self, side: Side) -> list[str]:
        """Everyone on one side who has an event, a catalogue row or a served list."""
        query = " UNION ".join(f"SELECT {column} FROM {rows}" for rows, column in _rows_of(side))
        return [text for (text,) in self._execute(query)]

    def forget(self, users: Sequence[str], items: Sequence[str], if_present: bool = False) -> None:
        """Erase these ids' events, catalogue rows and lists, and take them out of other people's lists.

        With `if_present`, a store that has no row of theirs is left alone.
        """
        with self._writing():
            erased = self._erase("user", users) + self._erase("item", items)
            if if_present and not erased:
                return
            self._execute("UPDATE erasures SET count = count + 1")
        self._scrub()

    def copy_from(self, source: "Store") -> dict[str, int]:
        """Fill this empty store from another, all or nothing. Gives the number of rows of each table."""
        counts = dict.fromkeys(COLUMNS, 0)
        if source.head().store == self.head().store:
            raise EnsueError(f"{self.name} is {source.name} itself, or a copy of it already. Copy into an empty one.")
        with source._writing(), self._writing():
            if any(self._execute(f"SELECT 1 FROM {table} LIMIT 1") for table in COLUMNS):
                raise EnsueError(f"{self.name} is in use as a store already. Copy into an empty one.")
            for table, columns in COLUMNS.items():
                for page in source._pages(table, columns, after="" if table == "lists" else 0):
                    self._insert(table, columns, page)
                    counts[table] += len(page)
            # With the same identity and positions, the marks in model files keep their meaning.
            head = source.head()
            self._execute("UPDATE identity SET id = ?", (head.store,))
            for table, position in source._last_positions().items():
                self._continue_after(table, position)
        return counts

    def _last_positions(self) -> dict[str, int]:
        """The highest that each table has given out."""
        head = self.head()
        return {"events": head.event, "changes": head.change}

    def _check_version(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise EnsueError(
                f"{self.name} has format version {version}, and this Ensue reads up to {FORMAT_VERSION}. Upgrade Ensue."
            )

    def _insert(self, table: str, columns: str, rows: Sequence[Values]) -> None:
        for start in range(0, len(rows), _STATEMENT_ROWS):
            chunk = rows[start : start + _STATEMENT_ROWS]
            places = ", ".join([_places(chunk[0])] * len(chunk))
            self._execute(f"INSERT INTO {table} ({columns}) VALUES {places} ON CONFLICT DO NOTHING", [*chain(*chunk)])

    def _pages(self, table: str, columns: str, after: Any = 0, last: int | None = None) -> Iterator[list[Values]]:
        """In the order of the first column. Short reads keep no writer or checkpoint waiting."""
        key = columns.partition(",")[0]
        bound = "" if last is None else f"AND {key} <= {last}"
        query = f"SELECT {columns} FROM {table} WHERE {key} > ? {bound} ORDER BY {key} LIMIT {_PAGE_ROWS}"
        while page := self._execute(query, (after,)):
            yield page
            if len(page) < _PAGE_ROWS:
                return
            after = page[-1][0]

    def _repeated(self, cursor: Cursor, head: Cursor) -> list[Values]:
        """The events before the cursor that one after it repeats. An event with an id repeats nothing."""
        if not cursor.event:
            return []
        new = 'SELECT "user", item, time FROM events WHERE position > ? AND position <= ? AND key IS NULL'
        rows = self._execute(
            f'SELECT {_LOG_COLUMNS} FROM events WHERE ("user", item, time) IN ({new})', (cursor.event, head.event)
        )
        return sorted(row for row in rows if row[0] <= cursor.event)

    def _changed_rows(self, cursor: Cursor, head: Cursor) -> dict[Side, list[Row]]:
        if head.change <= cursor.change:
            return {}
        latest: dict[Side, dict[str, Row]] = {}
        for page in self._pages("changes", COLUMNS["changes"], cursor.change, head.change):
            for _, side, text, content in page:
                row = latest.setdefault(side, {}).setdefault(text, {})
                for name, value in json.loads(content).items():
                    row.pop(name, None)  # the later of two spellings of a column must come last
                    row[name] = value
        return {side: list(rows.values()) for side, rows in latest.items()}

    def _erase(self, side: Side, texts: Sequence[str]) -> int:
        """How many rows named these ids."""
        erased = 0
        for start in range(0, len(texts), _STATEMENT_ROWS):
            chunk = texts[start : start + _STATEMENT_ROWS]
            for rows, column in _rows_of(side):
                named = f"FROM {rows} AND {column} IN {_places(chunk)}"
                erased += self._execute(f"SELECT count(*) {named}", chunk)[0][0]
                self._execute(f"DELETE {named}", chunk)
        return erased + self._erase_entries(other(side), set(texts))

    def _erase_entries(self, asking: Side, texts: set[str]) -> int:
        if not texts or not self._execute("SELECT 1 FROM lists WHERE side = ? LIMIT 1", (asking,)):
            return 0
        changed = 0
        for served in self.lists():
            if served.side == asking and not texts.isdisjoint(served.items):
                kept = json.dumps([text for text in served.items if text not in texts])
                self._execute("UPDATE lists SET items = ? WHERE list_id = ?", (kept, served.list_id))
                changed += 1
        return changed


def _rows_of(side: Side) -> list[tuple[str, str]]:
    """Where one side's ids stand: a table with a condition, and its column."""
    return [
        ("events WHERE true", f'"{side}"'),
        (f"changes WHERE side = '{side}'", "id"),
        (f"lists WHERE side = '{side}' AND asker IS NOT NULL", "asker"),
    ]


def _places(values: Sequence[Any]) -> str:
    return f"({', '.join('?' * len(values))})"


def _signed_key(text: str | None) -> int | None:
    """The bits of `event_key` as the signed integer that a database holds."""
    return None if text is None else (event_key(text) + 2**63) % 2**64 - 2**63
