"""Compressed files, archives and workbooks, as plain files in a scratch folder. The content tells the format."""

import bz2
import gzip
import lzma
import shutil
import sys
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from ensue import limits
from ensue.errors import EnsueError
from ensue.io.database import Database
from ensue.io.reading.paths import split_sheet
from ensue.io.reading.table import shown
from ensue.io.reading.workbooks import sheet_as_csv
from ensue.io.warehouses import ARROW_FILE, ARROW_STREAM, arrow_as_parquet

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZIP, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COMPRESSIONS: dict[tuple[bytes, ...], tuple[str, Any]] = {
    (b"\x1f\x8b",): ("gzip", gzip),
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): ("zstd", zstd),
    tuple(b"BZh%d%b" % (level, start) for level in range(1, 10) for start in (b"1AY", b"\x17rE")): ("bzip2", bz2),
    (b"\xfd7zXZ",): ("xz", lzma),
}
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


def unpacked(database: Database, path: Path, label: str) -> tuple[Path, list[str]]:
    """A text or Parquet file with the content of `path`, and notes on what was left out."""
    path, sheet = split_sheet(path)
    if not path.is_file():  # a pipe can be read only once
        with path.open("rb") as pipe, (path := database.new_file()).open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    room = max(limits.MAX_EXPANSION * path.stat().st_size, limits.FREE_EXPANSION)
    for _ in range(limits.MAX_ARCHIVE_DEPTH + 1):
        with path.open("rb") as file:
            start = file.read(8)
        kind, library = next((each for marks, each in _COMPRESSIONS.items() if start.startswith(marks)), ("zip", None))
        try:
            if library:
                path = _copied(database, library.open(path), label, room)
            elif start.startswith(_XLS) or (start.startswith(_ZIP) and _is_workbook(path, label, room)):
                return sheet_as_csv(database, path, label, sheet)
            elif start.startswith(_ZIP):
                path = _copied(database, _only_member(path, label), label, room)
            elif start.startswith((ARROW_FILE, ARROW_STREAM)):
                return arrow_as_parquet(path, database.new_file(), label), []
            elif sheet is not None:
                raise EnsueError(f"No file was found at {label}, and only a workbook has sheets. Check the path.")
            else:
                return path, []
        except _DAMAGE:
            raise EnsueError(f"{label} is a {kind} file that is damaged or cut short. Copy it again.") from None
    raise EnsueError(f"{label} is packed more than {limits.MAX_ARCHIVE_DEPTH} times over. Unpack it first.")


def _check_size(size: int, room: int, label: str) -> None:
    if size > room:
        raise EnsueError(
            f"{label} expands to more than {limits.MAX_EXPANSION} times its size, which is the limit. "
            "If it really is a table, unpack it first."
        )


def _copied(database: Database, stream: IO[bytes], label: str, room: int) -> Path:
    path = database.new_file()
    with stream, path.open("wb") as copy:
        while block := stream.read(1 << 20):
            copy.write(block)
            _check_size(copy.tell(), room, label)
    return path


def _only_member(path: Path, label: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not _is_aside(name)]
        if len(names) != 1:
            listed = ", ".join(map(shown, names[:5])) or "none"
            raise EnsueError(f"{label} holds {len(names)} tables ({listed}). Unpack it, and name the ones to read.")
        try:
            return archive.open(names[0])
        except RuntimeError:
            raise EnsueError(f"{label} needs a password or an unusual method. Unpack it first.") from None


def _is_aside(name: str) -> bool:
    return Path(name).name.lower().startswith((".", "_", "readme", "license", "licence"))


def _is_workbook(path: Path, label: str, room: int) -> bool:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()), room, label)
        return any(name.startswith("xl/workbook.") for name in archive.namelist())
