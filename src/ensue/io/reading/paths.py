"""The files that paths, folders and globs stand for."""

import glob
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ensue.errors import EnsueError

_MARKER = re.compile(r"_(SUCCESS|committed.*|started.*|(common_)?metadata)|.*\.crc")  # what Spark leaves beside parts
# These keep the files of deleted rows, and only their own library knows which files count.
_VERSIONED = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def describe(source: Any) -> str:
    """How a message names `source`."""
    if isinstance(source, list | tuple) and source:
        return describe(source[0]) + (f" (and {len(source) - 1} more)" if len(source) > 1 else "")
    return str(source) if isinstance(source, str | os.PathLike) else "the table"


def find_files(source: Any) -> list[Path]:
    """The files of a path, folder, glob or list of those, in order and each once."""
    entries = source if isinstance(source, list | tuple) else [source]
    if not entries or not all(isinstance(entry, str | os.PathLike) and str(entry) for entry in entries):
        raise EnsueError("Give a path, a glob, a list of paths, or a pandas, Polars or Arrow table.")
    files: dict[Path, Path] = {}
    for entry in entries:
        path = Path(os.path.expanduser(entry))  # noqa: PTH111 (Path.expanduser fails on names such as ~$log.csv)
        matches = [path] if split_sheet(path)[0].exists() else _matches(path)
        found = [file for match in matches for file in _files_in(match)]
        if not found:
            raise EnsueError(f"No file was found at {entry}. Check the path.")
        for file in sorted(found, key=_in_natural_order):
            files.setdefault(file.resolve(), file)
    if list(files.values()) != [path]:  # one file that is named outright is read, whatever lies beside it
        _refuse_versioned({folder for file in files for folder in file.parents})
    return [file for file in files.values() if not _MARKER.fullmatch(file.name)] or list(files.values())


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """The workbook and the sheet that FILE#SHEET names."""
    file, mark, sheet = path.name.partition("#")
    return (
        (path.parent / file, sheet) if mark and not path.exists() and (path.parent / file).is_file() else (path, None)
    )


def _matches(pattern: Path) -> list[Path]:
    """Folders such as _temporary hold no parts of the table."""
    matches = map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    return [path for path in matches if path.is_file() or (path.is_dir() and not path.name.startswith("_"))]


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if file.is_file())
    return [file for file in files if not any(part[0] in "._" for part in file.relative_to(path).parts)]


def _in_natural_order(path: Path) -> list[str]:
    """Sorts part-2 before part-10: the order of files breaks ties in time."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)]


def _refuse_versioned(folders: set[Path]) -> None:
    for folder in sorted(folders):
        for pattern, kind in _VERSIONED.items():
            if any(folder.glob(pattern)):
                raise EnsueError(
                    f"{folder} is {kind} table, whose files also hold rows that were deleted. "
                    "Export its current rows as plain Parquet, or load them in Python and pass the table."
                )


def partitions(path: Path) -> dict[str, str | None]:
    """The columns that Hive-style folders such as event=buy give to a file."""
    pairs = (unquote(part).partition("=") for part in path.absolute().parts[:-1] if "=" in part)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, _, value in pairs}
