"""A copy of a model file for a server to map. A mapped file that is overwritten would change under it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from ensue.errors import EnsueError
from ensue.io import buckets
from ensue.io.locations import Location


class NoCopy(EnsueError):
    pass


@contextmanager
def private_copy(path: Location, shared: Path) -> Iterator[Path]:
    """Workers that load at one time share the copy by the name `shared`. It has no name once they have mapped it."""
    own = shared.with_name(f"{shared.name}.{os.getpid()}")
    lock = FileLock(shared.with_name("copying.lock"))
    try:
        with lock:
            _link_or_copy(path, shared, own)
        try:
            yield own
        except EnsueError as error:
            raise EnsueError(str(error).replace(str(own), str(path))) from None
    finally:
        with lock:
            own.unlink(missing_ok=True)
            shared.unlink(missing_ok=True)


def _link_or_copy(path: Location, shared: Path, own: Path) -> None:
    try:
        if shared.exists():
            own.hardlink_to(shared)
            return
        if isinstance(path, str):
            buckets.download(path, own)
        else:
            shutil.copyfile(path, own)
        shared.hardlink_to(own)
    except OSError as error:
        raise NoCopy(
            f"Cannot copy {path} into {shared.parent}: {error.strerror or error}. "
            "Check that the file can be read, or set TMPDIR to a folder with room."
        ) from None
