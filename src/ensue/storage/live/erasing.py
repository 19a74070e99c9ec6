"""Erasing from a store, a page at a time, so that writers never wait long."""

import json
from functools import lru_cache

from ensue.data.erasures import NEVER, Erasures
from ensue.data.events import Side, other
from ensue.storage.live.database import Database, Values, chunks, position_after
from ensue.storage.live.events import EventRow
from ensue.storage.live.records import ServedList
from ensue.storage.live.schema import CHANGES, ERASED_EVENTS, ERASURES, EVENTS, LISTS

_LISTS_AT_ONCE = 1000


class Ledger:
    """Erasures, asked about one id at a time."""

    def __init__(self, erasures: Erasures) -> None:
        self.erasures = erasures
        self.sides_met: set[Side] = set()  # of the erased ids that it was asked about
        self.when = lru_cache(maxsize=1 << 17)(self._when)

    def _when(self, side: Side, text: str) -> int:
        time = int(self.erasures.when(side, [text])[0])
        if time != NEVER:
            self.sides_met.add(side)
        return time

    def covers(self, event: EventRow) -> bool:
        """By its arrival too, since an event can be dated ahead."""
        if not self.erasures:
            return False
        erased = max(self.when("user", event.user), self.when("item", event.item))
        return min(event.time, event.received or event.time) <= erased

    def cleaned(self, served: ServedList) -> ServedList | None:
        """None if its user was erased since. A server can offer an erased item until it hears, so any time counts."""
        if served.user is not None and served.time <= self.when(served.side, served.user):
            return None
        side = other(served.side)
        return served._replace(items=[text if self.when(side, text) == NEVER else "" for text in served.items])


def read_ledger(database: Database, only_pending: bool = False) -> Erasures:
    rows = (row for page in database.pages(ERASURES) for row in page)
    return Erasures({key: time for key, time, pending in rows if pending or not only_pending})


def erase(database: Database, erasures: Erasures) -> None:
    """Also finishes what an earlier call was stopped in."""
    new = erasures.beyond(read_ledger(database))
    if new:
        with database.writing():
            new = erasures.beyond(read_ledger(database))  # another process may have been first
            database.delete(ERASURES, list(new.times))
            database.insert(ERASURES, [(key, time, 1) for key, time in new.times.items()])
            _tell_readers(database)
    pending = read_ledger(database, only_pending=True)
    if not pending:
        return
    ledger = Ledger(pending)
    for table, erase_page in ((EVENTS, _erase_events), (CHANGES, _erase_changes), (LISTS, _erase_lists)):
        for page in database.pages(table):
            erase_page(database, ledger, page)
    with database.writing():
        _tell_readers(database)
    database.scrub(users="user" in ledger.sides_met or pending != new)
    for chunk in chunks(list(pending.times.items())):
        with database.writing():
            for entry in chunk:
                database.execute("UPDATE erasures SET pending = 0 WHERE hash = ? AND time = ?", entry)


def _tell_readers(database: Database) -> None:
    last = database.execute("SELECT erasure FROM identity")[0][0]
    database.execute("UPDATE identity SET erasure = ?", (position_after(last),))


def _erase_events(database: Database, ledger: Ledger, page: list[Values]) -> None:
    events = {row[0]: EventRow._make(row[1:]) for row in page}
    erased = {position: event for position, event in events.items() if ledger.covers(event)}
    if erased:
        remembered = [(event.hash, event.stated_time) for event in erased.values() if event.key is not None]
        with database.writing():
            database.insert(ERASED_EVENTS, remembered)
            database.delete(EVENTS, list(erased))


def _erase_changes(database: Database, ledger: Ledger, page: list[Values]) -> None:
    erased = [position for position, side, text, _, time in page if time <= ledger.when(side, text)]
    if erased:
        with database.writing():
            database.delete(CHANGES, erased)


def _erase_lists(database: Database, ledger: Ledger, page: list[Values]) -> None:
    changed = [(each.list_id,) for each in map(ServedList.of_row, page) if ledger.cleaned(each) != each]
    for batch in chunks(changed, _LISTS_AT_ONCE):
        with database.writing():
            rows = database.matching(LISTS, ("list_id",), batch)  # another erasure may have changed them
            cleaned = {row[0]: ledger.cleaned(ServedList.of_row(row)) for row in rows}
            database.delete(LISTS, [list_id for list_id, kept in cleaned.items() if kept is None])
            database.update(
                LISTS, "items", [(kept.list_id, json.dumps(kept.items)) for kept in cleaned.values() if kept]
            )
