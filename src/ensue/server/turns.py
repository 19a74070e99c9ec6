"""Long requests, done a turn at a time so that others are answered in between."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

T = TypeVar("T")
ROWS_PER_TURN = 16


async def give_way(caller: Request) -> None:
    """Let other requests be answered, and stop if nobody waits for this one any more."""
    await asyncio.sleep(0)
    if await caller.is_disconnected():
        raise ClientDisconnect


async def in_turns(work: Callable[[Callable[[], None]], T], caller: Request) -> T:
    """The result of `work(pause)`, giving way wherever it calls `pause`.

    The work has a thread only so that it can stop midway. It never runs beside the event loop, which shares its model.
    """
    resumed, paused, abandoned = threading.Semaphore(0), threading.Semaphore(0), threading.Event()

    def pause() -> None:
        paused.release()
        resumed.acquire()
        if abandoned.is_set():
            raise ClientDisconnect

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(work, pause)
        result.add_done_callback(lambda _: paused.release())
        try:
            while True:
                paused.acquire()
                if result.done():
                    return result.result()
                await give_way(caller)
                resumed.release()
        finally:
            abandoned.set()
            resumed.release()
