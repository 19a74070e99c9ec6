"""Jobs on Ray against their targets. Every cluster is on this machine's loopback address.

    python -m benchmarks.cluster memory 8 32 [FIT FLAGS]      millions of generated events
    python -m benchmarks.cluster accuracy movietweetings      on two nodes, against a local fit
    python -m benchmarks.cluster faults                       two nodes, and a worker killed in each stage
    python -m benchmarks.cluster workers 1 [FIT FLAGS]        two workers against one

Private memory is RssAnon. The object store is RssShmem, and mapped files, with Python's libraries, are RssFile.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from ray.cluster_utils import Cluster

from benchmarks.logs import path_of
from ensue.distributed.columns import columns_of
from ensue.distributed.connection import on_loopback
from ensue.storage.model_file import load

FAULTS = Path(__file__).with_name("cluster_faults.py")
_FILE_EVENTS = 1_000_000
_USER_EVENTS = 100
_YEAR = 365 * 86400


@dataclass
class Ran:
    out: str = ""
    err: str = ""
    seconds: float = 0.0
    peaks: dict[str, tuple[float, str]] = field(default_factory=dict)  # MB, and which process

    @property
    def result(self) -> dict:
        return json.loads(self.out)["results"][0]


@contextmanager
def nodes(count: int) -> Iterator[str]:
    """The address of a cluster whose nodes have one CPU each."""
    with on_loopback():
        cluster = Cluster(enable_token_auth=False)
        try:
            for _ in range(count):
                cluster.add_node(resources={"TPU": 0}, include_dashboard=False)
            yield cluster.address
        finally:
            cluster.shutdown()


def ensue(*words: object, **environment: object) -> Ran:
    """A command, with the peaks of the largest among its process and their descendants."""
    ran = Ran()
    started = time.perf_counter()
    command = [sys.executable, "-m", "ensue", *map(str, words)]
    with TemporaryDirectory() as folder, Path(folder, "out").open("w") as out, Path(folder, "err").open("w") as err:
        own = os.environ | {name: str(value) for name, value in environment.items()}
        process = subprocess.Popen(command, stdout=out, stderr=err, env=own)
        while process.poll() is None:
            _measure(process.pid, ran.peaks)
            time.sleep(0.2)
        ran.out = Path(out.name).read_text()
        ran.err = Path(err.name).read_text()
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{ran.err}")
    ran.seconds = time.perf_counter() - started
    return ran


def _measure(leader: int, peaks: dict[str, tuple[float, str]]) -> None:
    import psutil  # Ray brings it, and puts it on the path

    for process in [psutil.Process(leader), *psutil.Process(leader).children(recursive=True)]:
        with suppress(OSError, psutil.Error):  # it has just ended
            name = "the leader" if process.pid == leader else process.name()
            status = Path("/proc", str(process.pid), "status").read_text()
            for kind, size in re.findall(r"(RssAnon|RssShmem|RssFile):\s+(\d+)", status):
                kind += " of the leader" if kind == "RssAnon" and process.pid == leader else ""
                peaks[kind] = max(peaks.get(kind, (0, "")), (int(size) // 1024, name))


def write_log(folder: Path, events: int, items: int = 5000, file_events: int = _FILE_EVENTS) -> Path:
    """Users walk from item to nearby item all year. More events are more users, and each file has its own."""
    folder.mkdir()
    for number in range(-(-events // file_events)):
        rng = np.random.default_rng(number)
        users = min(file_events, events - number * file_events) // _USER_EVENTS
        steps = rng.geometric(0.3, (users, _USER_EVENTS))
        steps[:, 0] = rng.integers(items, size=users)
        rows = {
            "user": np.arange(users).repeat(_USER_EVENTS) + number * file_events,
            "item": steps.cumsum(1).ravel() % items,
            "time": 1_700_000_000 + np.sort(rng.integers(_YEAR, size=steps.shape)).ravel(),
        }
        pd.DataFrame(rows).to_parquet(folder / f"part-{number}.parquet")
    return folder


def has_same_events(one: Path, other: Path) -> bool:
    ours, theirs = (load(path, mapped=True).dataset for path in (one, other))
    columns = zip(columns_of(ours.events).values(), columns_of(theirs.events).values(), strict=True)
    same_ids = ours.users.texts == theirs.users.texts and ours.items.texts == theirs.items.texts
    return same_ids and all(np.array_equal(*pair) for pair in columns)


def memory(folder: Path, *words: str) -> None:
    sizes = [word for word in words[:2] if word.isdecimal()]
    for millions in sizes:
        log = write_log(folder / millions, int(millions) * 1_000_000)
        model = folder / "model.ensue"
        ran = ensue("fit", log, "--ray", "local", "--out", model, "--json", *words[len(sizes) :])
        print(f"{millions}M events: {ran.seconds:.0f} s, {ran.peaks}")
        print(f"  file {model.stat().st_size / 1e6:.0f} MB, {_figures(ran)}", flush=True)
        model.unlink()


def accuracy(folder: Path, name: str, *words: str) -> None:
    """Small partitions, since the public logs would otherwise fit into one."""
    log = path_of(name)
    with nodes(2) as address:
        flags = "--ray", address, "--out", folder / "ray.ensue", "--json"
        on_ray = ensue("fit", log, *flags, *words, ENSUE_PARTITION_EVENTS=25_000)
    print(f"{name} on Ray: {_figures(on_ray)}, {on_ray.seconds:.0f} s", flush=True)
    cuts = ",".join(json.loads(on_ray.out)["protocol"]["cuts"])
    local = ensue("fit", log, "--cuts", cuts, "--out", folder / "local.ensue", "--json", *words)
    print(f"{name} in one process, at the same cuts: {_figures(local)}, {local.seconds:.0f} s")
    print("the same events:", has_same_events(folder / "ray.ensue", folder / "local.ensue"))


def faults(folder: Path) -> dict[str, object]:
    log = write_log(folder / "log", 30_000, items=300, file_events=10_000)
    marks = folder / "marks"
    marks.mkdir()
    environment = {"ENSUE_PARTITION_EVENTS": 8000}
    model = folder / "ray.ensue"
    fit = "fit", log, "--model", "tempo", "--json", *("--set", "epochs=3", "--set", "batch_size=1024")
    lists = "recommend", model, "--all", "--format", "csv", "-k", 250, "--out"
    with patch.dict(os.environ, FAULT_MARKS=str(marks)), nodes(2) as address:
        on_ray = ensue(*fit, "--out", model, "--ray", address, "--plugin", FAULTS, **environment)
        ensue(*lists, folder / "lists", "--ray", address, "--plugin", FAULTS)
    cuts = ",".join(json.loads(on_ray.out)["protocol"]["cuts"])
    local = ensue(*fit, "--cuts", cuts, "--out", folder / "local.ensue")
    ensue(*lists, folder / "lists.csv")
    parts = [pd.read_csv(path) for path in sorted((folder / "lists").glob("part-*"))]
    found = {
        "killed": sorted(path.name for path in marks.iterdir()),
        "resumed": "Training was interrupted" in on_ray.err,
        "same events": has_same_events(model, folder / "local.ensue"),
        "ndcg": [each.result["metrics"]["ndcg@10"] for each in (on_ray, local)],
        "parts": len(parts),
        "same lists": pd.concat(parts, ignore_index=True).equals(pd.read_csv(folder / "lists.csv")),
    }
    print(found)
    return found


def workers(folder: Path, millions: str, *words: str) -> None:
    log = write_log(folder / "log", int(float(millions) * 1_000_000), file_events=250_000)
    for count in (1, 2):
        with nodes(count) as address:
            ran = ensue("fit", log, "--ray", address, "--out", folder / f"{count}.ensue", "--json", *words)
        print(f"{count} workers: {ran.seconds:.0f} s, {_figures(ran)}", flush=True)


def _figures(ran: Ran) -> str:
    speed = ran.result["targets_per_second"]
    return f"NDCG@10 {ran.result['metrics']['ndcg@10']:.4f}" + (f", {speed:,.0f} targets/s" if speed else "")


if __name__ == "__main__":
    commands = {each.__name__: each for each in (memory, accuracy, faults, workers)}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    with TemporaryDirectory() as scratch:
        commands[sys.argv[1]](Path(scratch), *sys.argv[2:])
