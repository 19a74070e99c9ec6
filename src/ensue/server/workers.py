"""Several processes on one port, and the parent that keeps them running."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, MutableSequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from ensue.errors import EnsueError
from ensue.progress import say

# Forked workers share the memory of the libraries that the parent imported. Only on Linux is that safe.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_RESTART_SECONDS, _STOP_SECONDS = 1, 15


@dataclass(frozen=True)
class Worker:
    """A process's place among those on its port. By default it is alone."""

    number: int = 0
    folder: Path | None = None  # where workers leave their metrics and copies of models for each other
    last_writes: MutableSequence[int] = field(default_factory=lambda: [0])  # shared memory; by the monotonic clock

    def announce_write(self) -> None:
        self.last_writes[self.number] = time.monotonic_ns()

    def others_last_write(self) -> int:
        return max((when for number, when in enumerate(self.last_writes) if number != self.number), default=0)


Work = Callable[[Worker, Callable[[str], None]], None]  # serves until it is stopped, and reports once it has loaded


def supervise(work: Work, count: int, ready: Callable[[str], None]) -> None:
    """Until SIGTERM or Ctrl-C. A worker that cannot start ends them all; one that dies later is replaced."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    last_writes = _CONTEXT.RawArray("q", count)
    processes: dict[int, BaseProcess] = {}
    with tempfile.TemporaryDirectory(prefix="ensue-") as folder:

        def start(number: int) -> Connection:
            reports, sender = _CONTEXT.Pipe(duplex=False)
            with sender:
                process = _CONTEXT.Process(target=_run, args=(work, Worker(number, Path(folder), last_writes), sender))
                process.start()
                processes[number] = process
            return reports

        try:
            starting = [start(number) for number in range(count)]
            summaries = [_report(reports) for reports in starting]
            ready(summaries[0])
            while True:
                ended = wait([process.sentinel for process in processes.values()])
                time.sleep(_RESTART_SECONDS)
                for number in [number for number, process in processes.items() if process.sentinel in ended]:
                    say(f"Worker {number} ended with the status {processes[number].exitcode}. Starting another.")
                    try:
                        _report(start(number))
                    except EnsueError as error:
                        say(str(error))
        finally:
            for process in processes.values():
                process.terminate()
            for process in processes.values():
                process.join(_STOP_SECONDS)
                process.kill()


def _report(reports: Connection) -> str:
    """What a worker says once it has loaded. Its failure is raised here."""
    with reports:
        try:
            report = reports.recv()
        except EOFError:
            raise EnsueError("A worker ended while it was starting. If memory ran out, lower --workers.") from None
    if isinstance(report, EnsueError):
        raise report
    return report


def _run(work: Work, worker: Worker, sender: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a forked worker has its parent's handler
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):
        try:
            work(worker, sender.send)
        except EnsueError as error:
            sender.send(EnsueError(str(error)))


def _stop_with_parent() -> None:
    """A parent that is killed must not leave workers behind that hold the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
