"""The time of a STAM training step on ML-100K: the literal form, the exact fast path, and held attention.

    python -m benchmarks.speed_stam

Sizes are the paper's, except that 50 neighbours are kept, since the literal form needs many gigabytes for 200.
Each form takes a step to warm up. The first two are then timed over three steps, and the held form over whole
windows. An epoch's time is extrapolated as the mean step times the number of steps.
"""

import time

import numpy as np

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.data.events import Events
from ensue.data.task import Task
from ensue.evaluation.splits import VALIDATION
from ensue.models.papers.stam import Stam, StamSettings
from tests.models.literal_stam import LiteralStam


def seconds_per_epoch(events: Events, hold: int, literal: bool) -> float:
    settings = StamSettings.parse({"preset": "paper", "max_length": 50, "hold": hold}, "stam")
    model, rng = Stam(settings, Task(events.n_users, events.n_items)), np.random.default_rng(0)
    loss = LiteralStam(model, events).loss if literal else lambda batch: model.loss(batch)[0]
    (optimizer,) = model.optimizers()
    for steps in (1, 3 if hold == 1 else None):
        batches, started = model.batches(events, rng), time.perf_counter()
        for group in batches.groups[:steps]:
            optimizer.zero_grad()
            loss(batches.build(group, rng)).backward()
            model.before_step()
            optimizer.step()
    return (time.perf_counter() - started) * len(batches.groups) / len(batches.groups[:steps])


def main() -> None:
    keep_freed_memory()
    events = load("ml-100k", split="ratio").before(VALIDATION)
    forms = {"literal": (1, True), "hold=1": (1, False), "hold=32": (32, False)}
    seconds = {name: seconds_per_epoch(events, *form) for name, form in forms.items()}
    for name, each in seconds.items():
        print(f"{name:8} {each:7.2f} s an epoch  {seconds['literal'] / each:6.1f}x")


if __name__ == "__main__":
    main()
