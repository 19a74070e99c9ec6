"""The state behind the routes: the present edition, its writes to the store, and the watch on its file.

Only the event loop scores and changes an edition, since models keep caches. One thread waits for the disk, and
another loads models.
"""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import torch

from ensue.errors import EnsueError
from ensue.server.edition import Arrivals, Edition, erased_since
from ensue.storage.live import LiveEvent, StoreError, open_store
from ensue.storage.model_file import Saved, load
from ensue.watcher import Watcher

_POLL_SECONDS, _RETRY_SECONDS = 0.2, 2
_CONSEQUENCES = {
    "model": "The earlier model is still being served.",
    "writes": "Live events are not being stored.",
    "reads": "Other processes' events are not being counted.",
    "erasures": "Erasures from the live store are not being followed.",
}


class Service:
    def __init__(self, model_path: Path, store_path: Path, device: torch.device, watcher: Watcher) -> None:
        self._model_path, self._store_path, self._device, self._watcher = model_path, store_path, device, watcher
        self._writer, self._loader = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._waiting: list[tuple[Sequence[LiveEvent], asyncio.Future[int]]] = []
        self._wake, self._counting = asyncio.Event(), asyncio.Lock()
        self._tried = self._signature()
        self.problems: dict[str, str] = {}  # by the keys of _CONSEQUENCES
        self.loads, self.failed_loads, self.accepted = 1, 0, 0
        # On the thread of later loads, which can then reuse its memory.
        self.edition = self._loader.submit(self._loaded, None).result()
        self._store = open_store(store_path)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(work) for work in (self._keep_writing(), self._keep_watching())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self._writer.shutdown()
            self._loader.shutdown()
            self._store.close()

    async def add(self, events: Sequence[LiveEvent]) -> int:
        """How many of the events are new. By then they are on disk, and the next list counts them."""
        counted = asyncio.get_running_loop().create_future()
        self._waiting.append((events, counted))
        self._wake.set()
        return await counted

    async def _keep_writing(self) -> None:
        """All that waits shares one flush. With nothing to write, this picks up what other processes stored."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._wake.wait()
            self._wake.clear()
            waiting, self._waiting = self._waiting, []
            try:
                async with self._counting:
                    new = await self._catch_up(self.edition, [event for events, _ in waiting for event in events])
            except Exception as error:
                self._report("writes" if waiting else "reads", error)
                for _, counted in waiting:
                    if not counted.done():
                        counted.set_exception(error)
                continue
            self.problems.pop("writes" if waiting else "reads", None)
            self.accepted += sum(new)
            flags = iter(new)
            for events, counted in waiting:
                count = sum(next(flags) for _ in events)
                if not counted.done():
                    counted.set_result(count)

    async def _catch_up(self, edition: Edition, events: Sequence[LiveEvent] = ()) -> list[bool]:
        """Store the events, count all that the edition lacks, and say which of the events were new."""

        def on_disk() -> tuple[list[int | None], Arrivals]:
            return self._store.append(events) if events else [], edition.unseen(self._store)

        positions, arrivals = await asyncio.get_running_loop().run_in_executor(self._writer, on_disk)
        edition.count(arrivals)
        counted = set(arrivals.positions)
        return [position in counted for position in positions]

    async def _keep_watching(self) -> None:
        seen = self._tried
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, self._signature()
            if seen == before != self._tried:  # a file that is still being copied is left alone
                self._tried = seen
                await self._reload()
            try:
                await self._follow_erasures()
            except Exception as error:
                self._report("erasures", error)
            else:
                self.problems.pop("erasures", None)

    async def _reload(self) -> None:
        old = self.edition.engine.saved
        try:
            await self._swap(await asyncio.get_running_loop().run_in_executor(self._loader, self._loaded, old))
        except Exception as error:
            self.failed_loads += 1
            self._report("model", error)
            if isinstance(error, StoreError):  # no fault of the file's, so it is tried again
                await asyncio.sleep(_RETRY_SECONDS)
                self._tried = ()
            return
        del old
        gc.collect()
        self.loads += 1
        self.problems.pop("model", None)
        self._watcher.note(f"Now serving the new {self._model_path}.")

    async def _follow_erasures(self) -> None:
        loop = asyncio.get_running_loop()
        if await loop.run_in_executor(self._writer, self._store.since, self.edition.position) is None:
            saved = self.edition.engine.saved
            await self._swap(await loop.run_in_executor(self._loader, self._replayed, saved))
            for model in saved.models.values():
                model.eval()  # drops what it had cached of the erased events

    async def _swap(self, edition: Edition) -> None:
        async with self._counting:
            await self._catch_up(edition)
            self.edition = edition

    def _loaded(self, old: Saved | None) -> Edition:
        saved = load(self._model_path, self._device, mapped=False)
        edition = self._replayed(saved)
        erased = erased_since(old, saved) if old else {}
        # An update that was not told of this store has left their events in it, and they must not come back.
        if any((edition.engine.ids[side].encode(texts) >= 0).any() for side, texts in erased.items()):
            with open_store(self._store_path) as store:
                store.forget(erased["user"], erased["item"])
            edition = self._replayed(saved)
        edition.warm_up()
        return edition

    def _replayed(self, saved: Saved) -> Edition:
        with open_store(self._store_path) as store:
            return Edition(saved, store)

    def _signature(self) -> tuple[int, ...]:
        try:
            status = self._model_path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _report(self, part: str, error: Exception) -> None:
        expected = isinstance(error, EnsueError)
        message = f"{error if expected else repr(error)} {_CONSEQUENCES[part]}"
        if self.problems.get(part) != message:
            self.problems[part] = message
            self._watcher.note(message)
            if not expected:
                logging.getLogger(__name__).error("The cause:", exc_info=error)
