"""Served lists on their way to the store. A request only adds to a buffer."""

import asyncio
import time

from ensue.server.problems import Problems
from ensue.server.store_thread import StoreThread
from ensue.storage.live import Cursor, ServedList

_FLUSH_SECONDS, _EXPIRY_SECONDS = 0.5, 60
_FLUSH_LISTS = 2000  # in one transaction, so that events never wait long behind it
_MAX_WAITING_ENTRIES = 2_000_000  # bounds the memory that an outage of the store takes


class ListLog:
    def __init__(self, store: StoreThread, problems: Problems, retention: int) -> None:
        self._store, self._problems, self._retention = store, problems, retention
        self._waiting: list[tuple[ServedList, Cursor]] = []
        self._entries, self._next_expiry = 0, 0.0
        self.dropped = 0

    def add(self, served: ServedList, cursor: Cursor) -> None:
        if self._entries > _MAX_WAITING_ENTRIES:
            self.dropped += 1
            return
        self._waiting.append((served, cursor))
        self._entries += _size(served)

    async def keep_flushing(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        """Lists that cannot be stored now wait for the next time."""
        with self._problems.watching("lists"):
            due = len(self._waiting)
            for start in range(0, due, _FLUSH_LISTS):
                await self._store_oldest(min(_FLUSH_LISTS, due - start))
            if time.monotonic() >= self._next_expiry:
                more = await self._store.run(lambda store: store.expire_lists(time.time_ns() - self._retention))
                self._next_expiry = 0 if more else time.monotonic() + _EXPIRY_SECONDS

    async def _store_oldest(self, count: int) -> None:
        lists = self._waiting[:count]
        stored = await self._store.run(lambda store: store.append_lists(lists))
        self.dropped += count - stored
        del self._waiting[:count]
        self._entries -= sum(_size(served) for served, _ in lists)


def _size(served: ServedList) -> int:
    return 10 + len(served.items)  # a list's own fields weigh about as much as ten entries
