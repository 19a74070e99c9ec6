"""The files that paths, folders and globs stand for."""

import glob
import os
import re
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ensue.errors import EnsueError
from ensue.io.copying import LocalCopies
from ensue.io.locations import describe

_MARKER = re.compile(r"_(SUCCESS|committed.*|started.*|(common_)?metadata)|.*\.crc")  # what Spark leaves beside parts
# These keep the files of deleted rows, and only their own library knows which files count.
_VERSIONED = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def find_files(source: Any, copies: LocalCopies) -> list[Path]:
    """The files of a location, folder, glob or list of those, in order and each once."""
    entries = source if isinstance(source, list | tuple) else [source]
    if not entries or not all(isinstance(entry, str | os.PathLike) and str(entry) for entry in entries):
        raise EnsueError("Give a path, a glob, a URL, a list of those, or a pandas, Polars or Arrow table.")
    files: dict[Path, Path] = {}
    for entry in dict.fromkeys(entries):
        path = Path(copies.path_of(entry))
        matches = [path] if split_sheet(path)[0].exists() else _matches(path)
        found = [file for match in matches for file in _files_in(match)]
        if not found:
            raise EnsueError(f"No file was found at {describe(entry)}. Check the path.")
        for file in sorted(found, key=_in_natural_order):
            files.setdefault(file.resolve(), file)
    if list(files.values()) != [path]:  # one file that is named outright is read, whatever lies beside it
        _refuse_versioned({folder for file in files for folder in file.parents}, copies)
    chosen = [file for file in files.values() if not _MARKER.fullmatch(file.name)] or list(files.values())
    copies.fetch([split_sheet(file)[0] for file in chosen])
    return chosen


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


def _refuse_versioned(folders: set[Path], copies: LocalCopies) -> None:
    for folder, (pattern, kind) in product(sorted(folders), _VERSIONED.items()):
        if any(folder.glob(pattern)):
            remedy = "Name just that folder" if "Delta" in kind else "Export its current rows as plain Parquet"
            raise EnsueError(f"{copies.named(folder)} is {kind} table, whose files also hold deleted rows. {remedy}.")


def partitions(path: Path) -> dict[str, str | None]:
    """The columns that Hive-style folders such as event=buy give to a file."""
    pairs = (unquote(part).partition("=") for part in path.absolute().parts[:-1] if "=" in part)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, _, value in pairs}
