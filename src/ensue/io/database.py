"""A private DuckDB connection, and the quoting that keeps users' text out of its queries."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from ensue.io.scratch import scratch_folder

IN_MEMORY = 400 << 20  # bytes of text whose rows are kept in memory; the rest go to the scratch folder, which is slower


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


class Database:
    """An in-memory database that keeps row order, and a scratch folder that lasts as long as it does."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self.connection = connection
        self.folder = folder
        self._names = 0
        self._room = IN_MEMORY

    def new_name(self) -> str:
        self._names += 1
        return f"t{self._names}"

    def new_file(self) -> Path:
        path = self.folder / self.new_name()
        path.touch()
        return path

    def stored(self, query: str, size: int) -> str:
        """A view of the rows of `query`, numbered from 1 in `line`. They take at most about `size` bytes."""
        if size <= self._room:
            self._room -= size
            return self.create("VIEW", f"SELECT *, rowid + 1 AS line FROM {self.create('TABLE', query)}")
        path = literal(self.new_file())
        self.connection.execute(f"COPY ({query}) TO {path} (FORMAT parquet, COMPRESSION uncompressed)")
        rows = f"read_parquet({path}, file_row_number = true, hive_partitioning = false)"
        return self.create("VIEW", f"SELECT * EXCLUDE (file_row_number), file_row_number + 1 AS line FROM {rows}")

    def create(self, kind: str, query: str) -> str:
        """The name of a new VIEW or TABLE that holds `query`."""
        name = self.new_name()
        self.connection.execute(f"CREATE TEMP {kind} {name} AS {query}")
        return name

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def first(self, query: str) -> tuple[Any, ...]:
        """The first row; empty if there is none."""
        return next(iter(self.rows(f"{query} LIMIT 1")), ())

    def arrays(self, query: str) -> list[Any]:
        """A NumPy array for each column."""
        return list(self.connection.execute(query).fetchnumpy().values())

    def types(self, relation: str) -> dict[str, str]:
        return {name: kind for name, kind, *_ in self.rows(f"DESCRIBE {relation}")}


@contextmanager
def open_database() -> Iterator[Database]:
    with scratch_folder() as folder:
        settings: dict[str, Any] = {"temp_directory": str(folder), "autoinstall_known_extensions": False}
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            # This one turns a long IN list into a join, after which rows come in any order.
            connection.execute("SET disabled_optimizers = 'in_clause'")
            try:
                yield Database(connection, folder)
            except (RuntimeError, duckdb.InterruptException) as error:
                if "interrupted" in str(error).lower():  # how DuckDB reports Ctrl-C
                    raise KeyboardInterrupt from None
                raise
