"""The server over loopback: one request's latency, a mixed load across a model swap, and kill -9 during writes.

python -m benchmarks.serving MODEL [latency] [load] [kill]

MODEL is left as it is: each part starts a server of its own, with a store in a temporary folder.
"""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ensue.storage.live import open_store

ENSUE = sys.executable, "-m", "ensue"
_WARM_UP = 50
_LENGTH = re.compile(rb"content-length: (\d+)")


class Client:
    """One keep-alive connection, light enough that the times are the server's."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        self._socket.close()

    def send(self, path: str, body: Any = None) -> bytes:
        """The reply's body. A GET, or with a body a POST; any status but 200 is a RuntimeError."""
        method, content = ("GET", "") if body is None else ("POST", json.dumps(body))
        headers = f"host: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: {len(content)}"
        self._socket.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{content}".encode())
        received = b""
        while chunk := self._socket.recv(1 << 16):
            received += chunk
            head, ended, reply = received.partition(b"\r\n\r\n")
            if ended and len(reply) == int(_LENGTH.findall(head)[0]):
                if not head.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(received.decode())
                return reply
        raise ConnectionError("The server closed the connection.")

    def json(self, path: str, body: Any = None) -> Any:
        return json.loads(self.send(path, body))


@contextmanager
def started(model: str | Path, store: Path) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """(process, port) of `ensue serve` on a free loopback port."""
    command, notes = [*ENSUE, "serve", str(model), "--port", "0", "--store", str(store)], store.with_suffix(".txt")
    with (
        notes.open("w") as file,
        subprocess.Popen(command, stderr=file, env=os.environ | {"ENSUE_API_KEY": ""}) as process,
    ):
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:(\d+) ", notes.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(notes.read_text())
                time.sleep(0.05)
            yield process, int(found[1])
        finally:
            process.terminate()


def median_latency(model_path: str | Path, users: Sequence[object], requests: int = 500) -> float:
    """Seconds from sending GET /recommend to holding the parsed list of 10, for the users in turn."""
    paths = itertools.cycle(f"/recommend?user={quote(str(user), safe='')}&k=10" for user in users)
    with (
        tempfile.TemporaryDirectory() as folder,
        started(model_path, Path(folder, "live.db")) as (_, port),
        closing(Client(port)) as client,
    ):
        return statistics.median([_timed(client, next(paths)) for _ in range(_WARM_UP + requests)][_WARM_UP:])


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


def _write_until_killed(client: Client, name: str) -> tuple[list[str], list[dict[str, str]]]:
    """(the users whose one event was acknowledged, the batch that was under way)."""
    acknowledged: list[str] = []
    with closing(client):
        while True:
            users = [f"{name}-{len(acknowledged) + row}" for row in range(5)]
            batch = [{"user": user, "item": "x", "id": user} for user in users]
            try:
                client.send("/events", {"events": batch})
            except ConnectionError:
                return acknowledged, batch
            acknowledged += users


def kill_rounds(model: Path, rounds: int = 20, writers: int = 4) -> dict[str, int]:
    """After each kill, the next server is sent the unanswered batches again, and must then hold each event once."""
    rng, expected, unanswered = random.Random(0), set[str](), []
    faults = Counter(lost=0, doubled=0, miscounted=0)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(writers) as pool:
        store = Path(folder, "live.db")
        for number in range(rounds + 1):
            with started(model, store) as (process, port), closing(Client(port)) as client:
                client.send("/events", {"events": unanswered})
                expected |= {event["user"] for event in unanswered}
                faults["miscounted"] += abs(client.json("/health")["live_events"] - len(expected))
                with open_store(store) as live:
                    log = live.log()
                faults["lost"] += len(expected - set(log.users.texts))
                faults["doubled"] += len(log) - len(log.users)
                if number == rounds:
                    break
                calls = [pool.submit(_write_until_killed, Client(port), f"{number}-{each}") for each in range(writers)]
                time.sleep(rng.uniform(0.1, 0.4))
                process.kill()
                expected |= {user for call in calls for user in call.result()[0]}
                unanswered = [event for call in calls for event in call.result()[1]]
    return {"rounds": rounds, "events_acknowledged": len(expected), **faults}


def main() -> None:
    parts = {"latency": latency, "load": mixed_load, "kill": kill_rounds}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(parts)}; by default all.")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        print(name, json.dumps(parts[name](arguments.model)), flush=True)


if __name__ == "__main__":
    main()
