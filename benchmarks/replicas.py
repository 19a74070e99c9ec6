"""Replicas on one store, under kill -9 and crashes of PostgreSQL: is every acknowledged event on each of them, once?

python -m benchmarks.replicas MODEL [--sqlite]

The first replica is never killed, so that an event which its cursor skipped is not hidden by a fresh start.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from benchmarks.postgres import Postgres, free_port, running_postgres
from benchmarks.servers import Client
from ensue.cli import main as run_command

_BATCH_SIZES = (1, 1, 2, 5, 20, 200)
_PATIENCE_SECONDS = 120
# Replicas are forked from a process that has imported the server, so that a restart is quick.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["ensue.server.process"])


def _run(words: list[str], environment: dict[str, str]) -> None:
    os.environ.update(environment)
    sys.argv = ["ensue", *words]
    run_command()


class Replica:
    """An `ensue serve` command on a port of its own, which it keeps over restarts."""

    def __init__(self, words: Sequence[object], environment: dict[str, str] | None = None) -> None:
        self.port = free_port()
        self._words = [*map(str, words), "--port", str(self.port)]
        self._environment = environment or {"ENSUE_API_KEY": ""}
        self.start()

    def start(self) -> None:
        self.process = _CONTEXT.Process(target=_run, args=(self._words, self._environment))
        self.process.start()
        until(lambda: self.json("/health"))

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def json(self, path: str, body: Any = None) -> Any:
        with closing(Client(self.port, self._environment["ENSUE_API_KEY"])) as client:
            return client.json(path, body)


def until(attempt: Callable[[], Any], pause: float = 0.05) -> Any:
    """The attempt's result, once it is true. A refusal or a lost connection is tried again."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError, RuntimeError):
            if result := attempt():
                return result
        time.sleep(pause)
    raise TimeoutError


def _write(replicas: list[Replica], user: str, stop: threading.Event) -> int:
    """How many events were acknowledged. Event n has the item n modulo 30, and is n seconds after the start."""
    rng, start, sent = random.Random(user), int(time.time()) - 10**6, 0
    while not stop.wait(rng.uniform(0, 0.3)):
        numbers = range(sent, sent + rng.choice(_BATCH_SIZES))
        events = [{"user": user, "item": f"i{n % 30}", "time": start + n, "id": f"{user}-{n}"} for n in numbers]
        until(lambda events=events: rng.choice(replicas).json("/events", {"events": events}))
        sent = numbers.stop
    return sent


def _faults(replica: Replica, user: str, acknowledged: int) -> Counter[str]:
    times: Counter[str] = Counter()
    while page := replica.json(f"/history?user={user}&k=1000&offset={times.total()}")["events"]:
        times.update(event["time"] for event in page)
    return Counter(lost=acknowledged - len(times), doubled=times.total() - len(times))


def _lag(writer: Replica, reader: Replica, user: str) -> float:
    """Seconds from one replica's acknowledgement until another counts the event."""
    with closing(Client(reader.port)) as client:
        until(lambda: writer.json("/events", {"events": [{"user": user, "item": "i1", "id": user}]}))
        start = time.monotonic()
        until(lambda: client.json(f"/history?user={user}")["total"], pause=0.002)
        return time.monotonic() - start


def survive(
    model: Path,
    store: str | Path,
    postgres: Postgres | None = None,
    kills: int = 20,
    crashes: int = 3,
    writers: int = 16,
    probes: int = 50,
) -> dict[str, Any]:
    rng, stop, replicas = random.Random(0), threading.Event(), list[Replica]()
    blows = ["kill"] * kills
    if postgres is not None:
        blows += ["crash"] * crashes
    rng.shuffle(blows)
    with ThreadPoolExecutor(writers) as pool:
        try:
            replicas.extend(Replica(["serve", model, "--store", store]) for _ in range(3))
            calls = {f"writer{n}": pool.submit(_write, replicas, f"writer{n}", stop) for n in range(writers)}
            for blow in blows:
                time.sleep(rng.uniform(0.3, 1))
                if blow == "kill":
                    victim = rng.choice(replicas[1:])
                    victim.kill()
                    victim.start()
                else:
                    postgres.crash()
                    replicas[0].json("/recommend?user=writer0")  # lists are still served
                    postgres.start()
            until(lambda: all(replica.json("/health")["status"] == "ok" for replica in replicas))
            lags = [_lag(*rng.sample(replicas, 2), f"probe{number}") for number in range(probes)]
            stop.set()
            acknowledged = {user: call.result() for user, call in calls.items()}
            faults = Counter(lost=0, doubled=0)
            for replica in replicas:
                _lag(replicas[0], replica, f"last{replica.port}")
                for user, count in acknowledged.items():
                    faults.update(_faults(replica, user, count))
        finally:
            stop.set()
            for replica in replicas:
                replica.kill()
    lag = {"median": round(statistics.median(lags), 3), "max": round(max(lags), 3)}
    return {**Counter(blows), "events_acknowledged": sum(acknowledged.values()), **faults, "lag_seconds": lag}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--sqlite", action="store_true", help="Share a SQLite file instead.")
    arguments = parser.parse_args()
    if arguments.sqlite:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(survive(arguments.model, Path(folder, "live.db"))))
    else:
        with running_postgres() as postgres:
            print(json.dumps(survive(arguments.model, postgres.url(), postgres)))


if __name__ == "__main__":
    main()
