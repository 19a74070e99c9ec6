"""Accuracy, time and memory on a public log.

    python -m benchmarks.accuracy ml-100k popular sasrec caser:dim=32,epochs=10

Each result is printed, and appended to benchmarks/results/accuracy.jsonl. Peak memory is the process's so far, so
name one model to measure its own.
"""

import argparse
import json
import resource
import sys
import time
from pathlib import Path

from benchmarks.logs import LOGS, load
from ensue.callback import Callback
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.splits import TEST, VALIDATION
from ensue.training.run import Run
from ensue.workflows.trials import run_trial

RESULTS = Path(__file__).parent / "results"


class Curve(Callback):
    def __init__(self) -> None:
        self.started = time.perf_counter()

    def note(self, message: str) -> None:
        print(f"  {time.perf_counter() - self.started:4.0f} s  {message}", file=sys.stderr)

    def validated(self, label: str, done: float, score: float) -> None:
        self.note(f"{label} {done:4.0%} validation NDCG@10 {score:.4f}")


def parse_label(label: str) -> tuple[str, dict[str, str]]:
    """A model's name and settings, from NAME or NAME:KEY=VALUE,KEY=VALUE."""
    name, _, pairs = label.partition(":")
    return name, dict(pair.split("=") for pair in pairs.split(",") if pair)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", choices=LOGS)
    parser.add_argument("models", nargs="+", help="NAME or NAME:KEY=VALUE,KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--validation", action="store_true", help="measure on validation events, for tuning")
    parser.add_argument("--catalogue", action="store_true", help="with the features of its items and users")
    parser.add_argument("--curve", action="store_true", help="print each validation during training")
    parser.add_argument("--checkpoints", type=Path, help="keep trained weights here, and reuse them")
    parser.add_argument("--time-limit", type=float, default=float("inf"))
    parser.add_argument("-k", type=int, nargs="+", default=[10])
    parser.add_argument("--split")
    parser.add_argument("--ties")
    parser.add_argument("--negatives", type=int)
    parser.add_argument("--min-history", type=int)
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("--same-population", action="store_true")
    return parser.parse_args()


def main() -> None:
    keep_freed_memory()
    given = arguments()
    names = ("split", "ties", "negatives", "min_history", "refit", "same_population")
    split = load(
        given.log,
        given.catalogue,
        k=tuple(given.k),
        **{name: getattr(given, name) for name in names if getattr(given, name)},
    )
    RESULTS.mkdir(exist_ok=True)
    for label in given.models:
        name, settings = parse_label(label)
        for seed in given.seeds:
            run = Run(
                seed,
                deadline=time.monotonic() + given.time_limit,
                callback=Curve() if given.curve else Callback(),
                checkpoints=given.checkpoints,
            )
            for result in run_trial(
                name, settings, split, run, label, VALIDATION if given.validation else TEST
            ).results:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
                facts = {
                    "log": given.log,
                    "catalogue": given.catalogue,
                    "seed": seed,
                    "validation": given.validation,
                    "peak_gb": peak,
                }
                with (RESULTS / "accuracy.jsonl").open("a") as file:
                    print(json.dumps(facts | result.to_json() | {"protocol": split.describe()}), file=file)
                shown = [f"{metric}@{k}" for k in given.k for metric in ("ndcg", "hr")] + ["map"]
                figures = [f"{metric} {result.metrics[metric]:.4f}" for metric in shown]
                if result.ahead:
                    figures.append(f"ahead {result.ahead[shown[0]]:.4f}")
                cost = f"{result.fit_seconds:.0f} s, {result.targets_per_second or 0:,.0f}/s, {peak:.2f} GB"
                print(given.log, label, result.side, *figures, f"n {result.targets}", cost, sep="  ", flush=True)


if __name__ == "__main__":
    main()
