"""Paths, globs and in-memory tables, opened as `Table`s. A file's format is told by its content, not its name."""

import glob
import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

import duckdb

from ensue.errors import EnsueError
from ensue.io.database import Database, first_line, literal, open_database
from ensue.io.frames import table_kind
from ensue.io.reading.table import Table, made_up_names, numbered
from ensue.io.reading.text import decode, text_table

_UNREAD = {
    b"PK\x03\x04": "an Excel workbook (.xlsx) or a zip archive. Save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls). Save the sheet as CSV",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2. Unpack it, or use gzip",
}


def describe(source: Any) -> str:
    """How a message names `source`."""
    if isinstance(source, list | tuple) and source:
        return describe(source[0]) + (f" (and {len(source) - 1} more)" if len(source) > 1 else "")
    return str(source) if isinstance(source, str | os.PathLike) else "the table"


@contextmanager
def opened(source: Any, given_names: Sequence[str] = ()) -> Iterator[tuple[Database, list[Table]]]:
    """The tables of `source` in order. `given_names` are column names that may help to find a header."""
    try:
        with open_database() as database:
            if table_kind(source):
                yield database, [_frame_table(database, source)]
            else:
                yield database, list(_file_tables(database, _paths(source), list(given_names)))
    except (duckdb.Error, OSError, UnicodeError) as error:
        raise EnsueError(f"Cannot read {describe(source)}: {first_line(error)}.") from None


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise EnsueError(f"{path} is a gzip file that is damaged or cut short. Copy or export it again.") from None
    except OSError as error:
        raise EnsueError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    for signature, advice in _UNREAD.items():
        if content.startswith(signature):
            raise EnsueError(f"{path} is {advice}.")
    return decode(content, str(path))


def _in_natural_order(path: Path) -> list[str]:
    """Sorts part-2 before part-10: the order of files breaks ties in time."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)]


def _paths(source: Any) -> list[Path]:
    entries = source if isinstance(source, list | tuple) else [source]
    if not entries or not all(isinstance(entry, str | os.PathLike) and str(entry) for entry in entries):
        raise EnsueError("Give a path, a glob, a list of paths, or a pandas, Polars or Arrow table.")
    paths: dict[Path, Path] = {}  # a file that two patterns match is read once
    for entry in entries:
        path = Path(os.path.expanduser(entry))  # noqa: PTH111 (Path.expanduser fails on names such as ~$log.csv)
        if path.is_dir():
            found = [
                file
                for file in path.rglob("*")
                if file.is_file() and not any(part[0] in "._" for part in file.relative_to(path).parts)
            ]
        elif path.exists():
            found = [path]
        else:
            found = [file for name in glob.glob(str(path), recursive=True) if (file := Path(name)).is_file()]  # noqa: PTH207
        if not found:
            raise EnsueError(f"No file was found at {entry}. Check the path.")
        for file in sorted(found, key=_in_natural_order):
            paths.setdefault(file.resolve(), file)
    return list(paths.values())


def is_parquet(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15" or path.suffix.lower() == ".parquet"


def _file_tables(database: Database, paths: list[Path], given_names: list[str]) -> Iterator[Table]:
    for parquet, group in groupby(paths, is_parquet):
        if parquet:
            yield _parquet_table(database, list(group))
        else:
            for path in group:
                yield text_table(database, read_text(path), str(path), given_names)


def _parquet_table(database: Database, paths: list[Path]) -> Table:
    files = ", ".join(literal(glob.escape(str(path.absolute()))) for path in paths)
    read = f"FROM read_parquet([{files}], union_by_name = true, "
    view = database.create("VIEW", f"{read} hive_partitioning = false)")
    # A folder such as date=2024-03-05 adds a column, but must not replace the files' own, finer one.
    keys = {part.partition("=")[0].lower() for part in paths[0].absolute().parts[:-1] if "=" in part}
    if keys and not keys & {name.lower() for name in database.types(view)}:
        view = database.create("VIEW", f"{read} hive_types_autocast = false)")
    relation, types = numbered(database, view)
    return Table(relation, describe(paths), list(database.types(view)), types)


class _ArrowStream:
    """Shows DuckDB nothing but the Arrow C interface, so that a Polars table needs no pyarrow. Good for one scan."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.frame.__arrow_c_stream__(requested_schema)


def _frame_table(database: Database, frame: Any) -> Table:
    kind = table_kind(frame)
    if kind == "pandas":
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        names = [str(name) for name in frame.columns]
        source = frame.set_axis(made_up_names(len(names)), axis=1)
        # The type of a column of objects must come from all of it, not from a sample.
        database.rows(f"SET pandas_analyze_sample = {len(frame) + 1}")
    elif kind == "polars":
        polars = import_module("polars")
        frame = frame.lazy().cast({polars.Null: polars.String}).collect()  # DuckDB rejects Polars' untyped columns
        names, source = frame.columns, _ArrowStream(frame)
    else:
        names, source = frame.column_names, _ArrowStream(frame)
    if not names:
        raise EnsueError("The table has no columns. Pass one with a row for each event.")
    database.connection.register("frame", source)
    relation, types = numbered(database, "frame" if kind == "pandas" else database.create("TABLE", "FROM frame"))
    named = names != [str(index) for index in range(len(names))]
    return Table(relation, "the table", names if named else made_up_names(len(names)), types, named, frame=True)
