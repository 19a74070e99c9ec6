"""What a feed costs: a request with context, fatigue and exploration, and a server that logs its impressions.

python -m benchmarks.feed_speed [--log ml-100k]

A public log gets a made-up context and made-up impressions. Both are compared in processor time, in turns.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.logs import LOGS, path_of
from benchmarks.servers import Client, started
from ensue import Recommender
from ensue.cli.allocator import keep_freed_memory
from ensue.data.query import Query
from ensue.engine.engine import Engine, Request
from ensue.io.reading import ReadOptions, read_log
from ensue.storage.model_file import load

SETTINGS = {"epochs": 1}
LISTS = 3000
REQUESTS = 600
ROUNDS = 6


def fit_both(name: str, folder: Path) -> None:
    random = np.random.default_rng(0)
    log = read_log(path_of(name), ReadOptions())
    events = pd.DataFrame({"user": log.user, "item": log.item, "time": pd.to_datetime(log.time, utc=True)})
    Recommender("auto", SETTINGS).fit(events).save(folder / "plain.ensue")
    events["device"] = np.array(["phone", "desktop", "tablet"])[log.item % 3]
    shown = events.loc[events.sample(LISTS, random_state=0).index.repeat(10)].reset_index(drop=True)
    shown["position"] = random.permuted(np.tile(np.arange(1, 11), (LISTS, 1)), axis=1).ravel()
    shown["clicked"] = shown.index % 10 == 0
    shown.loc[~shown["clicked"], "item"] = random.choice(log.item, 9 * LISTS)
    Recommender("auto", SETTINGS).fit(events, impressions=shown, context=["device"]).save(folder / "feed.ensue")


def one_request(folder: Path) -> None:
    plain = Engine(load(folder / "plain.ensue"))
    feed = Engine(load(folder / "feed.ensue"))
    context = {"context": {"device": "phone"}}
    cases = {
        "a model without either": (plain, {}),
        "that model, exploring": (plain, {"explore": 0.1}),
        "a model with impressions and context, asked plainly": (feed, {}),
        "that model, with context": (feed, context),
        "that model, with context and exploring": (feed, context | {"explore": 0.1}),
    }
    seconds: dict[str, list[float]] = {label: [] for label in cases}
    random = np.random.default_rng(0)
    for user in random.choice(plain.ids["user"].texts, REQUESTS).tolist():
        for label in random.permutation(list(cases)):
            engine, options = cases[label]
            start = time.thread_time()
            engine.answer("user", [Request(user)], Query(**options))
            seconds[label].append(time.thread_time() - start)
    medians = np.median(list(seconds.values()), axis=1)
    for label, median in zip(cases, medians, strict=True):
        print(f"{label}: {median * 1000:.2f} ms, {median / medians[0]:.2f}x", flush=True)


def _processor_seconds(process: int) -> float:
    user, system = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def logging_rate(folder: Path, stores: Path) -> None:
    setups = {"plain": (), "logging": ("--log-lists",)}
    users = [text for text in load(folder / "feed.ensue").dataset.users.texts if text]
    seconds = dict.fromkeys(setups, 0.0)
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(started(folder / "feed.ensue", stores / f"{name}.db", *flags))
            for name, flags in setups.items()
        }
        for turn in range(ROUNDS + 1):
            for name, (process, port) in servers.items():
                before = _processor_seconds(process.pid)
                with closing(Client(port)) as client:
                    for number in range(REQUESTS):
                        client.send(f"/recommend?user={users[(turn * REQUESTS + number) % len(users)]}&explore=0.1")
                time.sleep(0.7)  # until the last lists are stored and counted
                seconds[name] += (_processor_seconds(process.pid) - before) * bool(turn)
    rates = {name: ROUNDS * REQUESTS / each for name, each in seconds.items()}
    print(
        f"requests for each second of the server's processor time: {rates['plain']:.0f}, "
        f"and {rates['logging']:.0f} with impressions logged: {rates['logging'] / rates['plain']:.2f}x"
    )


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--log", choices=LOGS, default="ml-100k")
    parser.add_argument("--keep", type=Path, help="A folder that keeps the two models for the next run.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = given.keep or Path(temporary)
        if not (folder / "feed.ensue").exists():
            fit_both(given.log, folder)
        one_request(folder)
        logging_rate(folder, Path(temporary))


if __name__ == "__main__":
    main()
