"""The store on a thread of its own, so that requests are answered while it waits for the disk or the network."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ensue.storage.live import Store, StoreError

T = TypeVar("T")
_PATIENCE_SECONDS = 35  # a little longer than a store waits for its lock


class StoreThread:
    def __init__(self, store: Store) -> None:
        self._store, self._thread = store, ThreadPoolExecutor(1)

    async def run(self, work: Callable[[Store], T]) -> T:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._thread, work, self._store)
        except TimeoutError:
            raise StoreError(f"The live store {self._store.name} has not answered in {_PATIENCE_SECONDS} s.") from None

    def close(self) -> None:
        self._thread.shutdown()
        self._store.close()
