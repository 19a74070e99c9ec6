"""From a large CSV to a saved `popular` model, against DuckDB's own read of three of its five columns.

python -m benchmarks.reading [MILLIONS OF ROWS]
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

from benchmarks.processes import ensue
from ensue.io.reading import read_log

ROWS_PER_USER, ROWS_PER_ITEM = 20, 100


def generate(rows: int, path: Path) -> None:
    duckdb.sql(f"""
        COPY (
            SELECT 'u' || hash(range) % {rows // ROWS_PER_USER} AS user_id,
                   'i' || hash(range, 1) % {rows // ROWS_PER_ITEM} AS item_id,
                   ['view', 'cart', 'buy'][1 + range % 3] AS event,
                   hash(range, 2) % 10000 / 100 AS price,
                   1700000000 + range AS timestamp
            FROM range({rows})
        ) TO '{path}'
    """)


def duckdb_read(path: Path) -> None:
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE events AS SELECT user_id, item_id, timestamp FROM read_csv('{path}')")


def measured(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock and of CPU, child processes included."""

    def cpu() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    clock, used = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - clock, cpu() - used


def main(millions: float, folder: Path) -> None:
    log, fits = folder / "log.csv", []
    generate(int(millions * 1e6), log)
    fit = ["fit", log, "--model=popular", "--split=none", "--out", folder / "model.ensue"]
    # The fit comes first: a child's peak memory starts from its parent's.
    whole = measured(lambda: fits.append(ensue(*fit)))
    own = measured(lambda: duckdb_read(log))
    reading = measured(lambda: read_log(log))
    for name, (clock, cpu) in {"DuckDB, three columns": own, "Ensue, reading": reading, "ensue fit": whole}.items():
        print(f"{name:22} {clock:5.1f} s ({clock / own[0]:.1f}x), {cpu:5.1f} s of CPU ({cpu / own[1]:.1f}x)")
    print(f"Peak memory of the fit: {fits[0].peak_gb:.2f} GB, for a file of {log.stat().st_size / 2**30:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 10, Path(scratch))
