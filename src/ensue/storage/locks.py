"""The lock by which the writers of one model file take turns. Readers need none, since a file is replaced whole."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ensue.callback import Callback
from ensue.errors import EnsueError
from ensue.io.atomic import real_path
from ensue.io.locations import is_bucket


@contextmanager
def locked(path: str | Path, callback: Callback | None = None) -> Iterator[None]:
    """Waits for any other holder. A thread may take it again, and the system frees it when a process is killed."""
    if is_bucket(path):  # there the conditional write refuses the later of two writers
        yield
        return
    target = real_path(path)
    if not target.parent.is_dir():  # filelock would make it
        raise EnsueError(f"Cannot write {path}: its folder does not exist.")
    name = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]  # the name itself may be as long as a name can be
    lock = FileLock(target.with_name(f".ensue-{name}.lock"), is_singleton=True)
    try:
        _acquire(lock, path, callback or Callback())
    except OSError as error:
        raise EnsueError(
            f"Cannot write {path}: {error.strerror or error}. Check that its folder may be written to and has room."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # filelock starts again if it finds that it has locked a removed file
                Path(lock.lock_file).unlink()
        lock.release()


def _acquire(lock: FileLock, path: str | Path, callback: Callback) -> None:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        callback.note(f"Waiting for another process to finish with {path}.")
        lock.acquire()
