"""The time of one request with rules, against one without, on a model file that has a catalogue.

python -m benchmarks.rules shop.ensue --filter "price < 5" --max-per category=2
"""

import argparse
import time
from pathlib import Path

import numpy as np

from ensue.cli.allocator import keep_freed_memory
from ensue.data.query import Query
from ensue.engine.engine import Engine, Request
from ensue.storage.model_file import load

USERS = 400


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--filter", required=True)
    parser.add_argument("--max-per", required=True)
    given = parser.parse_args()
    engine = Engine(load(given.model))
    both = {"filter": given.filter, "max_per": given.max_per}
    cases = {
        "no rules": {},
        "filter": {"filter": given.filter},
        "filter and cap": both,
        "filter, cap, boost and repeats": both | {"boost": {given.filter: 1.5}, "max_repeats": 3},
    }
    seconds: dict[str, list[float]] = {label: [] for label in cases}
    rng = np.random.default_rng(0)
    for user in rng.choice(engine.ids["user"].texts, USERS).tolist():
        for label in rng.permutation(list(cases)):  # whichever goes first warms the caches for the others
            start = time.perf_counter()
            engine.answer("user", [Request(user)], Query(**cases[label]))
            seconds[label].append(time.perf_counter() - start)
    for label, each in seconds.items():
        print(f"{label}: {np.median(each) * 1000:.2f} ms, {np.median(each) / np.median(seconds['no rules']):.2f}x")


if __name__ == "__main__":
    main()
