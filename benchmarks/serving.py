"""The server over loopback: one request's latency, a mixed load across a model swap, and what workers and logging do.

python -m benchmarks.serving MODEL [latency] [load] [throughput]

MODEL is left as it is: each part starts a server of its own, with a store in a temporary folder.
"""

import argparse
import itertools
import json
import os
import random
import re
import selectors
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from operator import truediv
from pathlib import Path
from typing import Any
from urllib.parse import quote

from benchmarks.servers import ENSUE, Client, started
from ensue.storage.live import open_store

_WARM_UP = 50


@contextmanager
def latencies(model_path: str | Path, users: Sequence[object]) -> Iterator[Callable[[int], list[float]]]:
    """Times so many more requests to a warm server, from sending GET /recommend to holding the parsed list of 10."""
    paths = itertools.cycle(f"/recommend?user={quote(str(user), safe='')}&k=10" for user in users)
    with (
        tempfile.TemporaryDirectory() as folder,
        started(model_path, Path(folder, "live.db")) as (_, port),
        closing(Client(port)) as client,
    ):

        def timed(requests: int) -> list[float]:
            return [_timed(client, next(paths)) for _ in range(requests)]

        timed(_WARM_UP)
        yield timed


def median_latency(model_path: str | Path, users: Sequence[object], requests: int = 500) -> float:
    with latencies(model_path, users) as timed:
        return statistics.median(timed(requests))


def _timed(client: Client, path: str, body: Any = None) -> float:
    start = time.perf_counter()
    client.json(path, body)
    return time.perf_counter() - start


def _known(client: Client, side: str) -> list[str]:
    return [entry["id"] for entry in client.json(f"/search?side={side}&k=1000")["items"]]


def latency(model: Path) -> dict[str, Any]:
    """Over HTTP, and the same lists from the library in this process."""
    import torch

    from ensue.engine.engine import Engine, Request
    from ensue.storage.model_file import load

    torch.set_num_threads(1)
    engine, seconds = Engine(load(model, mapped=False)), []
    users = [text for text in engine.ids["user"].texts if text][:1000]
    for user in itertools.islice(itertools.cycle(users), 500):
        start = time.perf_counter()
        engine.answer("user", [Request(user)])
        seconds.append(time.perf_counter() - start)
    return {"http_ms": 1000 * median_latency(model, users), "in_process_ms": 1000 * statistics.median(seconds)}


def _mixed_calls(port: int, seed: int, end: float) -> tuple[list[float], list[float], list[str]]:
    """(seconds of reads, seconds of writes, errors). One call in five is a write, a tenth of them by a new user."""
    rng, reads, writes, errors = random.Random(seed), [], [], []
    with closing(Client(port)) as client:
        users, items = _known(client, "user"), _known(client, "item")
        while time.monotonic() < end:
            user = rng.choice(users)
            try:
                if rng.random() < 0.2:
                    name = f"{seed}-{len(writes)}"
                    event = {"user": name if rng.random() < 0.1 else user, "item": rng.choice(items), "id": name}
                    writes.append(_timed(client, "/events", {"events": [event]}))
                else:
                    reads.append(_timed(client, f"/recommend?user={quote(user, safe='')}"))
            except RuntimeError as error:
                errors.append(str(error))
    return reads, writes, errors


def mixed_load(model: Path, clients: int = 16, seconds: int = 60) -> dict[str, Any]:
    """A third of the way in, `ensue update` starts to take the live events so far into the served file."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(clients + 1) as pool:
        served, store = Path(shutil.copy(model, folder)), Path(folder, "live.db")
        update = [*ENSUE, "update", str(served), "--store", str(store), "--epochs", "1"]
        with started(served, store) as (_, port), closing(Client(port)) as client:
            before, start, memory, swapped = client.json("/health"), time.monotonic(), [], None
            calls = [pool.submit(_mixed_calls, port, seed, start + seconds) for seed in range(clients)]
            for second in range(1, seconds + 1):
                time.sleep(max(0, start + second - time.monotonic()))
                if second == seconds // 3:
                    updated = pool.submit(subprocess.run, update, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
                if swapped is None and client.json("/health")["loads"] > 1:
                    swapped = second
                if second % 5 == 0:
                    resident = re.findall(rb"\nprocess_resident_memory_bytes (\S+)", client.send("/metrics"))
                    memory += [round(float(size) / 2**20) for size in resident]
            results = zip(*(call.result() for call in calls), strict=True)
            reads, writes, errors = (list(itertools.chain(*lists)) for lists in results)
            updated.result()
            after = client.json("/health")
    return {
        "requests_per_second": (len(reads) + len(writes)) / seconds,
        "errors": len(errors),
        **{f"{name}_ms": _spread(times) for name, times in (("read", reads), ("write", writes))},
        "swapped_at_second": swapped,
        "events_acknowledged": len(writes),
        "events_counted": after["events"] - before["events"],
        "resident_mb_every_5_s": memory,
    }


def _spread(seconds: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(seconds, n=100)
    return {"median": round(1000 * cuts[49], 1), "p99": round(1000 * cuts[98], 1), "max": round(1000 * max(seconds), 1)}


def _requests_per_second(port: int, users: Sequence[str], seconds: float, connections: int = 16) -> float:
    """One thread keeps every connection busy, so that the client takes little from the server's cores."""
    requests = itertools.cycle(
        [f"GET /recommend?user={quote(user, safe='')} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n".encode() for user in users]
    )
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(connections):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ, bytearray())
            connection.sendall(next(requests))
        start, answered = time.monotonic(), 0
        while time.monotonic() < start + seconds:
            for key, _ in selector.select(1):
                key.data.extend(key.fileobj.recv(1 << 16))
                if not key.data.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(key.data.decode())
                if key.data.endswith(b'"variant":"main"}'):
                    answered += 1
                    key.data.clear()
                    key.fileobj.sendall(next(requests))
        return answered / (time.monotonic() - start)


def throughput(model: Path, rounds: int = 5, seconds: float = 2) -> dict[str, Any]:
    """Three servers take turns under the same load. Each ratio is the median over the rounds."""
    setups = {"plain": (), "two_workers": ("--workers", "2"), "log_lists": ("--log-lists",)}
    rates: dict[str, list[float]] = {name: [] for name in setups}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        ports = {
            name: stack.enter_context(started(model, Path(folder, f"{name}.db"), *flags))[1]
            for name, flags in setups.items()
        }
        with closing(Client(ports["plain"])) as client:
            users = _known(client, "user")
        for _ in range(rounds):
            for name, port in ports.items():
                _requests_per_second(port, users, 0.5)  # so that the lists left to store at the end are paid for
                rates[name].append(_requests_per_second(port, users, seconds))
                time.sleep(0.6)
        with open_store(Path(folder, "log_lists.db")) as store:
            stored = sum(1 for _ in store.lists())
    ratios = {
        f"{name}_against_plain": round(statistics.median(map(truediv, rates[name], rates["plain"])), 2)
        for name in ("two_workers", "log_lists")
    }
    medians = {name: round(statistics.median(each)) for name, each in rates.items()}
    return {"requests_per_second": medians, **ratios, "lists_stored": stored}


def main() -> None:
    parts = {"latency": latency, "load": mixed_load, "throughput": throughput}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(parts)}; by default all.")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        print(name, json.dumps(parts[name](arguments.model)), flush=True)


if __name__ == "__main__":
    main()
