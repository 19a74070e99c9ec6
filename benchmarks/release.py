"""This code against an earlier release, in the same run.

    git worktree add ../earlier 7f9d46a
    python -m benchmarks.release ../earlier serve
    python -m benchmarks.release ../earlier fit beauty

`serve` times one request over HTTP, and everyone's lists, from one model of ML-1M that the earlier release fits.
`fit` times a whole `ensue fit` of a log with defaults.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.logs import COLUMNS, LOGS, path_of
from benchmarks.processes import ensue
from benchmarks.serving import latencies

_ROUNDS, _TURNS, _REQUESTS_A_TURN = 3, 20, 100
_ALL_LISTS = """
import sys, time
from ensue import Recommender
model = Recommender.load(sys.argv[1])
model.recommend("1")
started = time.perf_counter()
items = model.recommend_all(10)["item"]
print(time.perf_counter() - started, *items)
"""


@contextmanager
def code_of(checkout: Path) -> Iterator[None]:
    """Processes that start meanwhile import Ensue from this checkout."""
    with patch.dict(os.environ, PYTHONPATH=str(checkout.resolve() / "src")):
        yield


def _request_times(checkouts: dict[str, Path], model: Path) -> dict[str, list[float]]:
    """In milliseconds. The servers take short turns, since a shared machine's speed drifts from second to second."""
    servers, times = {}, {name: [] for name in checkouts}
    with ExitStack() as stack:
        for name, checkout in checkouts.items():
            with code_of(checkout):
                servers[name] = stack.enter_context(latencies(model, range(1, 6000, 3)))
        for _ in range(_TURNS):
            for name, timed in servers.items():
                times[name] += [1000 * seconds for seconds in timed(_REQUESTS_A_TURN)]
    return times


def serve(checkouts: dict[str, Path], model: Path) -> None:
    if not model.exists():
        with code_of(checkouts["earlier"]):
            ensue("fit", path_of("ml-1m"), "--split=last", "--set=epochs=1", "--max-targets=200", "--out", model)
    requests, everyone, lists = _request_times(checkouts, model), {name: [] for name in checkouts}, {}
    for _ in range(_ROUNDS):
        for name, checkout in checkouts.items():
            with code_of(checkout):
                seconds, *lists[name] = subprocess.check_output([sys.executable, "-c", _ALL_LISTS, model]).split()
                everyone[name].append(float(seconds))
    for label, unit, times in (("one request", "ms", requests), ("everyone's top 10", "s", everyone)):
        earlier, now = map(statistics.median, times.values())
        print(f"{label}: {now:.2f} {unit} against {earlier:.2f} {unit}, {earlier / now:.2f}x")
    same = statistics.mean(one == other for one, other in zip(*lists.values(), strict=True))
    print(f"{same:.3%} of the lists' places hold the same item")


def fit(checkouts: dict[str, Path], log: str, model: Path) -> None:
    seconds = []
    for name, checkout in checkouts.items():
        with code_of(checkout):
            options = [f"--{role}-col={column}" for role, column in COLUMNS.get(log, {}).items()]
            done = ensue("fit", path_of(log), *options, f"--split={LOGS[log][1].split}", "--json", "--out", model)
        model.unlink()
        accuracy = json.loads(done.output)["results"][0]["metrics"]["ndcg@10"]
        print(f"{log}, {name}: {done.seconds:.0f} s, {done.peak_gb:.2f} GB, NDCG@10 {accuracy:.4f}", flush=True)
        seconds.append(done.seconds)
    print(f"{seconds[0] / seconds[1]:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("earlier", type=Path, help="a checkout of the earlier release")
    parser.add_argument("job", choices=["serve", "fit"])
    parser.add_argument("log", nargs="?", choices=LOGS, default="beauty")
    parser.add_argument("--model", type=Path, help="for serve: keep the model here, and reuse it")
    given = parser.parse_args()
    checkouts = {"earlier": given.earlier, "now": Path(__file__).parent.parent}
    with tempfile.TemporaryDirectory() as folder:
        if given.job == "serve":
            serve(checkouts, given.model or Path(folder, "model.ensue"))
        else:
            fit(checkouts, given.log, Path(folder, "model.ensue"))


if __name__ == "__main__":
    main()
