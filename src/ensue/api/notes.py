"""Where notes go when Ensue is called from Python."""

import logging
from contextlib import AbstractContextManager, nullcontext

from ensue.progress import progress_bars
from ensue.watcher import Watcher


class _Logged(Watcher):
    def note(self, message: str) -> None:
        logging.getLogger("ensue").info(message)


class Kept(Watcher):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        self.notes.append(message)


def watching(verbose: bool) -> AbstractContextManager[Watcher]:
    return progress_bars() if verbose else nullcontext(_Logged())
