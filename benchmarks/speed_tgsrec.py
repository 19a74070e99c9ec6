"""TGSRec at its authors' sizes on ML-100K with the time split, against the literal form of the tests.

    python -m benchmarks.speed_tgsrec

An epoch is extrapolated from a few steps spread over the log. The literal form ranks as the authors do, one event
against 1,000 sampled items; the fast path ranks the whole catalogue at each event's exact time, from a cold cache.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import softplus

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.splits import TEST, VALIDATION
from ensue.evaluation.targets import targets_of
from ensue.models.tgsrec import TGSRec
from ensue.models.tgsrec.settings import TGSRecSettings
from ensue.ranking.ranker import Ranker
from tests.models.literal_tgsrec import Literal

PARTS = 6  # the literal form takes a batch in parts, to stay within a few GB


def seconds_each(work: Callable[[Any], object], cases: Sequence[Any]) -> float:
    started = time.perf_counter()
    for case in cases:
        work(case)
    return (time.perf_counter() - started) / len(cases)


def main() -> None:
    keep_freed_memory()
    split, rng = load("ml-100k", split="time"), np.random.default_rng(0)
    events = split.before(VALIDATION)
    model = TGSRec(TGSRecSettings.parse({"preset": "authors"}, "tgsrec"), split.task(events)).train()
    epoch, (optimizer,), size = model.batches(events, rng), model.optimizers(), model.settings.neighbours
    literal = Literal(model, split.events, lambda _, degree: rng.integers(degree, size=size).tolist() if degree else [])

    def fast_step(group: np.ndarray) -> None:
        optimizer.zero_grad()
        model.loss(epoch.build(group, rng))[0].backward()
        optimizer.step()

    def literal_step(group: np.ndarray) -> None:
        optimizer.zero_grad()
        for part in np.array_split(group, PARTS):
            positive, negative = literal.pair_scores(part, rng.integers(events.n_items, size=len(part)))
            (softplus(negative - positive).sum() / len(group)).backward()
        optimizer.step()

    fast_step(epoch.groups[1])
    steps = len(epoch.groups)
    fast, slow = seconds_each(fast_step, epoch.groups[5::11]), seconds_each(literal_step, epoch.groups[33::66])
    print(f"epoch of {steps} steps: {fast * steps:.1f} s, literal {slow * steps:.0f} s, {slow / fast:.0f}x")

    model.eval()
    past = targets_of(split, TEST).past
    past = past.take(np.sort(np.unique(past.time, return_index=True)[1])[::10])  # no two share an item matrix

    @torch.no_grad()
    def literal_ranking(row: int) -> None:
        for items in np.array_split(rng.choice(events.n_items, 1001, replace=False), PARTS):
            literal.scores(past.user[row], past.time[row], past.sequence[row], items.tolist())

    fast = seconds_each(lambda requests: Ranker(model).top(requests, 10), [past]) / len(past)
    slow = seconds_each(literal_ranking, [0, len(past) - 1])
    print(f"ranking one event (of {len(past)}): {fast * 1000:.1f} ms, literal {slow:.2f} s, {slow / fast:.0f}x")


if __name__ == "__main__":
    main()
