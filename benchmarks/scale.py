"""Time and memory on generated logs, and two processes against one.

python -m benchmarks.scale 2 20        millions of events; items are a twentieth of the events
python -m benchmarks.scale ml-1m       one request on a small catalogue, for comparison
python -m benchmarks.scale processes   on ML-100K
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.logs import path_of
from benchmarks.processes import ensue
from benchmarks.serving import median_latency
from ensue.core.query import Query
from ensue.engine.engine import Engine, Request
from ensue.storage.model_file import load

EVENTS_PER_USER, EVENTS_PER_ITEM, FILES = 40, 20, 4


def generate(events: int, folder: Path) -> None:
    """Each user moves among the items near a home item; homes are skewed, and one event in five is anywhere."""
    users, items = events // EVENTS_PER_USER, events // EVENTS_PER_ITEM
    for part in range(FILES):
        duckdb.sql(f"""
            COPY (
                SELECT 'u' || who AS user,
                       'i' || CASE WHEN n % 5 = 0 THEN n // 5 % {items}
                                   ELSE (home + hash(n, 1) % 200) % {items} END AS item,
                       1700000000 + n AS time
                FROM (SELECT range AS n, hash(n) % {users} AS who,
                             CAST(floor(pow(hash(who, 2) % 1000003 / 1000003, 3) * {items}) AS BIGINT) AS home
                      FROM range({part * events // FILES}, {(part + 1) * events // FILES}))
            ) TO '{folder / f"part{part}.parquet"}'
        """)


def large_log(millions: float, folder: Path) -> None:
    generate(int(millions * 1e6), folder)
    model = folder / "large.ensue"
    done = ensue(
        "fit", folder / "*.parquet", "--model=tempo", "--set=epochs=1", "--split=none", "--out", model, "--json"
    )
    protocol, latency = json.loads(done.output)["protocol"], median_latency(model, [f"u{n}" for n in range(200)], 200)
    size = f"{protocol['counts']['train']:,} events, {protocol['items']:,} items"
    print(f"{size}: {done.seconds:.0f} s, {done.peak_gb:.2f} GB, file {model.stat().st_size / 2**30:.2f} GB;", end=" ")
    print(f"one request {1000 * latency:.2f} ms, with {agreement(model):.1%} of the exact top 100", flush=True)


def agreement(model: Path) -> float:
    """Lone requests scan a copy of the item table in bytes, and a batch scans the table itself."""
    engine, requests = Engine(load(model)), [Request(f"u{n}") for n in range(192)]
    alone = [engine.answer("user", [request], Query(k=100))[0] for request in requests]
    pairs = zip(alone, engine.answer("user", requests, Query(k=100)), strict=True)
    return statistics.mean(len({*one.ids} & {*exact.ids}) / 100 for one, exact in pairs)


def small_catalogue(folder: Path) -> None:
    model = folder / "small.ensue"
    ensue("fit", path_of("ml-1m"), "--model=tempo", "--set=epochs=1", "--split=none", "--out", model)
    print(f"ML-1M: one request {1000 * median_latency(model, range(1, 6000, 12)):.2f} ms", flush=True)


def two_processes(folder: Path) -> None:
    for count in (1, 2):
        fit = ["fit", path_of("ml-100k"), "--model=sasrec", "--split=last", "--json", "--out", folder / "model.ensue"]
        (result,) = json.loads(ensue(*fit, processes=count).output)["results"]
        low, high = result["intervals"]["ndcg@10"]
        figures = f"NDCG@10 {result['metrics']['ndcg@10']:.4f} ({low:.4f} to {high:.4f})"
        print(f"{count} process(es): {figures}, {result['targets_per_second']:,.0f} targets/s", flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:] or ["2", "20", "ml-1m", "processes"]:
        with tempfile.TemporaryDirectory() as scratch:
            named = {"processes": two_processes, "ml-1m": small_catalogue}.get(argument)
            named(Path(scratch)) if named else large_log(float(argument), Path(scratch))
