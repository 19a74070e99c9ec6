"""Replacing a file so that it is, at every moment, either the earlier one or the whole new one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ensue.errors import EnsueError


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """An empty file beside `path` to write to. It takes the place and permissions of `path` if the block ends well."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    temporary = target.parent / f".{target.name[:40]}.{secrets.token_hex(6)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise EnsueError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
        # The content of a private file must not be readable on its way there.
        temporary.touch(mode=0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        _flush(temporary, os.O_RDWR)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
        with suppress(OSError):  # not every system can flush a folder
            _flush(target.parent, os.O_RDONLY)
    except OSError as error:
        raise EnsueError(
            f"Cannot write {path}: {error.strerror or error}. Check that its folder exists, may be written to and has "
            "room. Any earlier file is unchanged."
        ) from None
    finally:
        with suppress(OSError):
            temporary.unlink()
