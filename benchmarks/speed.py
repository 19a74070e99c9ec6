"""Speed as ratios to RecTools 0.19, in one run.

    python -m benchmarks.speed [--peer PYTHON] [throughput] [convergence]

Without --peer, RecTools is installed into .venv-rectools. The peer runs with glibc's allocator tuned from outside,
which doubles its speed; Ensue runs as its command line does.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks import race
from benchmarks.logs import load, path_of
from benchmarks.processes import ensue
from benchmarks.serving import median_latency
from ensue import Recommender
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.splits import TRAIN, VALIDATION, Split
from ensue.evaluation.targets import targets_of
from ensue.nn.precision import has_native_bfloat16
from ensue.training.run import Run
from ensue.workflows.trials import run_trial

TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
DIM, LAYERS, LENGTH = 64, 2, 200


def install_peer() -> Path:
    python = Path(".venv-rectools/bin/python")
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    for packages in (["torch==2.13.0"], ["rectools[torch]==0.19.*"]):
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def run_peer(python: Path, part: str, split: Split, folder: Path) -> dict[str, float]:
    events, targets = split.before(VALIDATION), targets_of(split, VALIDATION)
    held_out = {"query_user": targets.past.user, "target": targets.items}
    np.savez(folder / "split.npz", user=events.user, item=events.item, **held_out)
    command = [python, Path(__file__).with_name("peer_rectools.py"), part, folder / "split.npz"]
    done = subprocess.run(command, env=os.environ | TUNED_ALLOCATOR, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def matrix_rate() -> float:
    """The best floating-point operations per second of large products, in the precision that training uses."""
    square = torch.randn(1536, 1536).to(torch.bfloat16 if has_native_bfloat16(torch.device("cpu")) else torch.float32)
    times = []
    for _ in range(12):
        started = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - started)
    return 2 * len(square) ** 3 / min(times)


def operations_per_target(split: Split) -> float:
    """Forward and backward: six products of dim x dim in each block, causal attention, and the softmax."""
    lengths = split.before(VALIDATION).by_user.degrees
    keys = (lengths * (np.minimum(lengths, LENGTH) + 1) / 2).sum() / lengths.sum()
    return 3 * 2 * DIM * (LAYERS * (6 * DIM + 2 * keys) + len(split.items))


def show(what: str, ours: float, peer: float, unit: str, higher_is_better: bool = False) -> None:
    ratio = ours / peer if higher_is_better else peer / ours
    print(f"{what:42} Ensue {ours:11,.2f}  RecTools {peer:10,.2f} {unit:3} {ratio:5.1f}x", flush=True)


def throughput(python: Path, folder: Path) -> None:
    split = load("ml-1m")
    peer, files = (
        run_peer(python, "throughput", split, folder),
        {name: folder / f"{name}.ensue" for name in ("sasrec", "auto")},
    )
    fit = ["fit", path_of("ml-1m"), "--split", "last", "--json"]
    done = ensue(*fit, "--model", "sasrec", "--set", "epochs=2", "--out", files["sasrec"])
    rate = json.loads(done.output)["results"][0]["targets_per_second"]
    show("ML-1M training targets", rate, peer["targets_per_second"], "/s", higher_is_better=True)
    show("ML-1M peak memory of the fit", done.peak_gb, peer["peak_gb"], "GB")
    work, limit = rate * operations_per_target(split), matrix_rate()
    print(f"Training does {work / 1e9:.0f} GFLOP/s: {work / limit:.0%} of the {limit / 1e9:.0f} of large products.")

    model = Recommender.load(files["sasrec"])
    for call in ("first", "second"):  # our first follows a load, and pays for imports; the peer's follows its fit
        started = time.perf_counter()
        model.recommend_all()
        show(
            f"ML-1M top 10 for all users, {call} call", time.perf_counter() - started, peer[f"{call}_call_seconds"], "s"
        )
    ensue(*fit, "--set", "epochs=1", "--out", files["auto"])
    for name, file in files.items():
        latency = median_latency(file, split.users.texts[::12])
        show(f"ML-1M one request, {name} over HTTP", 1000 * latency, 1000 * peer["one_user_seconds"], "ms")


def convergence(python: Path, folder: Path) -> None:
    """Both libraries get one search and one stopping rule, which `benchmarks.race` holds."""
    split = load("ml-100k")

    def fits(learning_rate: float, batch_users: int) -> Iterator[tuple[float, float]]:
        # Our batches count targets. The schedule spans a whole fit, so each number of epochs starts afresh.
        batch_size = batch_users * split.counts[TRAIN] // len(split.users)
        for epochs in race.EPOCHS:
            settings = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}
            (result,) = run_trial("sasrec", settings, split, Run(), phase=VALIDATION).results
            yield result.fit_seconds, result.metrics["ndcg@10"]

    best = {"Ensue": race.fastest(fits), "RecTools": run_peer(python, "convergence", split, folder)}
    for name, fit in best.items():
        print(f"{name}: {fit or f'did not reach {race.GOAL}'}")
    if all(best.values()):
        show(f"ML-100K time to NDCG@10 {race.GOAL}", best["Ensue"]["seconds"], best["RecTools"]["seconds"], "s")


def main() -> None:
    parts = {"throughput": throughput, "convergence": convergence}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--peer", type=Path, help="a Python that has rectools[torch]")
    given = parser.parse_args()
    python = given.peer or install_peer()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        for name in given.parts:
            parts[name](python, Path(folder))


if __name__ == "__main__":
    main()
