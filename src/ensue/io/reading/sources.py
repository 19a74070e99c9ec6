"""Paths, globs and in-memory tables, opened as `Table`s. A file's format is told by its content, not its name."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import duckdb

from ensue.errors import EnsueError
from ensue.io.database import Database, first_line, literal, open_database
from ensue.io.frames import table_kind
from ensue.io.reading.frame_table import frame_table
from ensue.io.reading.options import ReadOptions
from ensue.io.reading.paths import describe, find_files, partitions
from ensue.io.reading.table import Table, Wanted, every_column, is_nested, numbered, with_columns
from ensue.io.reading.text import text_blocks, text_table
from ensue.io.reading.unpacking import unpacked

__all__ = ["describe", "is_parquet", "opened", "read_text"]


@contextmanager
def opened(
    source: Any,
    given_names: Sequence[str] = (),
    options: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
    wanted: Wanted = every_column,
) -> Iterator[tuple[Database, list[Table]]]:
    """The tables of `source` in order, read with the `encoding` and `null` of `options`.

    `given_names` are column names that may help to find a header. Columns that are not `wanted` may come as NULL.
    """
    try:
        with open_database() as database:
            if table_kind(source) or hasattr(source, "__arrow_c_stream__"):
                tables = [frame_table(database, source, wanted)]
            else:
                tables = _headed(_file_tables(database, find_files(source), given_names, options.encoding, wanted))
            if not tables:
                raise EnsueError(f"{describe(source)} is empty. Check the export that made it.")
            yield database, [_with_blanks(database, table, options.null_markers) for table in tables]
    except duckdb.OutOfMemoryException:
        raise EnsueError(f"Out of memory while reading {describe(source)}. Keep fewer rows with --where.") from None
    except (duckdb.Error, OSError, UnicodeError) as error:
        raise EnsueError(f"Cannot read {describe(source)}: {first_line(error)}.") from None


def read_text(path: Path) -> str:
    """The whole of a small text file."""
    try:
        with open_database() as database:
            return "".join(text_blocks(unpacked(database, path)[0], str(path), None, []))
    except OSError as error:
        raise EnsueError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def is_parquet(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        start = file.read(5)
    return start == b"PAR1\x15" or (start != b"" and path.suffix.lower() == ".parquet")


def _file_tables(
    database: Database, paths: list[Path], given_names: Sequence[str], encoding: str | None, wanted: Wanted
) -> Iterator[Table]:
    for parquet, group in groupby(paths, is_parquet):
        if parquet:
            # Files that differ in their columns or their folder's, as in event=buy, are tables of their own.
            for _, alike in groupby(group, lambda path: (partitions(path), database.types(_scan([path])))):
                files = list(alike)
                yield _with_partitions(database, _parquet_table(database, files, describe(files)), files[0])
            continue
        for path in group:
            plain, notes = unpacked(database, path)
            if is_parquet(plain):
                yield _with_partitions(database, _parquet_table(database, [plain], str(path)), path)
                continue
            remarks: list[str] = []
            blocks = text_blocks(plain, str(path), encoding, remarks)
            table = text_table(database, blocks, str(path), given_names, wanted)
            if plain != path:
                plain.unlink()
            if table:
                yield _with_partitions(database, replace(table, notes=(*table.notes, *notes, *remarks)), path)


def _headed(found: Iterator[Table]) -> list[Table]:
    """A part without a header has that of the part before it, as after `split`."""
    tables: list[Table] = []
    for table in found:
        if tables and table.named != tables[-1].named:
            before = tables[-1]
            if table.named or len(table.names) != len(before.names):
                raise EnsueError(f"Only one of {before.label} and {table.label} has a header. Give each file its own.")
            note = f"{table.label} has no header, so it was read with that of the file before it."
            table = replace(table, names=before.names, named=True, notes=(*table.notes, note))
        tables.append(table)
    return tables


def _scan(paths: list[Path]) -> str:
    files = ", ".join(literal(glob.escape(str(path.absolute()))) for path in paths)
    return f"FROM read_parquet([{files}], hive_partitioning = false)"


def _parquet_table(database: Database, paths: list[Path], label: str) -> Table:
    view = database.create("VIEW", _scan(paths))
    relation, types = numbered(database, view)
    sizes = (database.first(f"SELECT count(*) {_scan([path])}")[0] for path in paths[:-1])
    return Table(relation, label, list(database.types(view)), types, starts=tuple(accumulate(sizes, initial=1)))


def _with_partitions(database: Database, table: Table, path: Path) -> Table:
    own = {name.lower() for name in table.names}
    values = {name: "NULL" if value is None else literal(value) for name, value in partitions(path).items()}
    added = {name: f"CAST({value} AS VARCHAR)" for name, value in values.items() if name.lower() not in own}
    return with_columns(database, table, added)


def _with_blanks(database: Database, table: Table, markers: Sequence[str]) -> Table:
    """The table with NULL for each marker, also where a number such as -1 has become -1.0."""
    if not markers:
        return table
    listed = ", ".join(literal(marker + ending) for marker in markers for ending in ("", ".0"))
    cells = [
        f"c{index}"
        if is_nested(kind)
        else f"CASE WHEN CAST(c{index} AS VARCHAR) NOT IN ({listed}) THEN c{index} END AS c{index}"
        for index, kind in enumerate(table.types)
    ]
    return replace(table, relation=database.create("VIEW", f"SELECT {', '.join(cells)}, line FROM {table.relation}"))
