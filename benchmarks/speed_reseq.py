"""ReSeq at the paper's sizes on AskUbuntu: training against the literal form, and macro against micro matching.

    python -m benchmarks.speed_reseq [training | matching]

Both forms train on the same few batches, with Adam's step included. The rates are extrapolated from those batches.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.splits import VALIDATION
from ensue.models.base import Batches
from ensue.models.papers.reseq import ReSeq
from tests.models import literal_reseq as literal


def seconds(work: Callable[[int], Any], repeats: int) -> float:
    """The quickest of some calls, which are given their number."""
    times = []
    for number in range(repeats):
        started = time.perf_counter()
        work(number)
        times.append(time.perf_counter() - started)
    return min(times)


def training(model: ReSeq, batches: Batches, rng: np.random.Generator) -> None:
    size, (optimizer,) = len(batches.groups[0]), model.train().optimizers()

    def rate(loss: Callable[[Any], torch.Tensor], steps: int) -> float:
        def step(number: int) -> None:
            optimizer.zero_grad()
            loss(batches.build(batches.groups[number], rng)).backward()
            optimizer.step()

        return size / seconds(step, steps)

    fast, slow = rate(lambda batch: model.loss(batch)[0], 4), rate(lambda batch: literal.loss(model, batch), 2)
    print(f"{sum(map(len, batches.groups)):,} examples in an epoch")
    print(f"examples per second: {fast:,.0f} packed, {slow:,.0f} literal, {fast / slow:.1f}x")


@torch.no_grad()
def matching(model: ReSeq, batches: Batches, rng: np.random.Generator) -> None:
    batch = batches.build(batches.groups[0], rng)
    users, items = (model.eval().encode(side, *batch.people[side], micro=True) for side in ("user", "item"))
    u, v = batch.requests[0].query_users, batch.requests[0].candidates[:, 0]
    asking, offered, parts = users.asking, items.offered, []
    for side, people in (("user", u), ("item", v)):
        codes, histories = batch.people[side]
        parts += literal.roles(model, side, codes[people], histories.take(people))
    forms = {
        "macro": lambda _: (asking[u] * offered[v]).sum(1),
        "micro, pooled": lambda _: (
            model.micro(users.active, items.passive, u, v) + model.micro(items.active, users.passive, v, u)
        ),
        "micro, whole grid": lambda _: literal.both_scores(model, *parts),
    }
    for label, work in forms.items():
        print(f"matching {len(u):,} encoded pairs, {label}: {1000 * seconds(work, 10):.2f} ms")


def main() -> None:
    keep_freed_memory()
    split = load("askubuntu")
    events, rng = split.before(VALIDATION), np.random.default_rng(0)
    model = ReSeq(ReSeq.settings_type.parse({"preset": "paper"}, "reseq"), split.task(events))
    for part in (training, matching):
        if sys.argv[1:] in ([], [part.__name__]):
            part(model, model.batches(events, rng), rng)


if __name__ == "__main__":
    main()
