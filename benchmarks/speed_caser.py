"""Caser's training windows per second on ML-1M at the paper's sizes, against the literal form.

    python -m benchmarks.speed_caser

Both forms share the windows and the negative sampler, whose time is included. They take turns, and each figure is the
median of its turns. The literal form runs with torch's default Adam, as the authors' code does, and with the fused one.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.splits import VALIDATION
from ensue.models.base import Batches
from ensue.models.papers.caser.model import Batch, Caser, CaserSettings
from ensue.nn.precision import mixed_precision
from tests.models.literal_caser import LiteralCaser

TURNS, STEPS = 7, 30
Step = Callable[[Batch], None]


def fast_step(model: Caser, bfloat16: bool) -> Step:
    (optimizer,) = model.optimizers()

    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        with mixed_precision(model.device, bfloat16):
            loss, _ = model.loss(batch)
        loss.backward()
        model.before_step()
        optimizer.step()

    return step


def literal_step(model: Caser, fused: bool) -> Step:
    literal, settings = LiteralCaser.of(model), model.settings
    optimizer = torch.optim.Adam(
        literal.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=fused
    )

    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        literal.loss(batch).backward()
        optimizer.step()

    return step


def windows_per_second(step: Step, batches: Batches, turn: int) -> float:
    groups, rng = batches.groups[turn * STEPS : (turn + 1) * STEPS], np.random.default_rng(turn)
    started = time.perf_counter()
    for rows in groups:
        step(batches.build(rows, rng))
    return sum(map(len, groups)) / (time.perf_counter() - started)


def main() -> None:
    keep_freed_memory()
    split = load("ml-1m", split="ratio")
    events = split.before(VALIDATION)
    model = Caser(CaserSettings.parse({"preset": "paper"}, "caser"), split.task(events))
    batches = model.batches(events, np.random.default_rng(0))
    forms = {
        "ensue": fast_step(model, bfloat16=True),
        "ensue, float32": fast_step(model, bfloat16=False),
        "literal": literal_step(model, fused=False),
        "literal, fused Adam": literal_step(model, fused=True),
    }
    turns = [[windows_per_second(step, batches, turn) for step in forms.values()] for turn in range(TURNS)]
    rates = [statistics.median(column) for column in zip(*turns, strict=True)]
    for name, rate in zip(forms, rates, strict=True):
        print(f"{name:20} {rate:9,.0f} windows/s   ensue is {rates[0] / rate:.1f}x this")


if __name__ == "__main__":
    main()
