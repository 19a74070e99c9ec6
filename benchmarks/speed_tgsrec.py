"""TGSRec at its authors' sizes on ML-100K with the time split, against the literal form of the tests.

    python -m benchmarks.speed_tgsrec

An epoch is extrapolated from a few steps spread over the log. Both forms then do the same ranking work: one user,
computed once, against the whole catalogue at the event's exact time. The fast path is timed on a single request from
a cold cache, and on many requests, which share the cached states of edges.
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
from ensue.models.papers.tgsrec import TGSRec
from ensue.models.papers.tgsrec.settings import TGSRecSettings
from ensue.ranking.scorer import Scorer
from tests.models.literal_tgsrec import Literal

PARTS = 6  # the literal form takes a batch in parts, to stay within a few GB


def seconds_each(work: Callable[[Any], object], cases: Sequence[Any]) -> float:
    """Processor time, which other work on the machine does not add to."""
    started = time.process_time()
    for case in cases:
        work(case)
    return (time.process_time() - started) / len(cases)


def main() -> None:
    keep_freed_memory()
    split, rng = load("ml-100k", split="time"), np.random.default_rng(0)
    events = split.before(VALIDATION)
    settings = TGSRecSettings.parse({"preset": "authors", "period_hours": 0}, "tgsrec")
    model = TGSRec(settings, split.task(events)).train()
    epoch, size = model.batches(events, rng), settings.neighbours
    (optimizer,) = model.optimizers()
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
        when, depth = past.time[row], settings.layers
        user = literal.vectors("user", [(past.user[row], when, past.sequence[row])], depth)
        for items in np.array_split(np.arange(past.n_items), 2 * PARTS):
            vectors = literal.vectors("item", [(item, when, 0) for item in items.tolist()], depth)
            literal.matched(user.expand_as(vectors), vectors)

    def cold_ranking(row: int) -> None:
        Scorer(model.eval()).top(past.take(np.array([row])), 10)  # `eval` drops the cache

    rows = [0, len(past) - 1]
    slow = seconds_each(literal_ranking, rows)
    cold = seconds_each(cold_ranking, rows)
    shared = seconds_each(lambda requests: Scorer(model.eval()).top(requests, 10), [past]) / len(past)
    print(f"ranking one event, literal: {slow:.2f} s")
    print(f"from a cold cache: {cold * 1000:.0f} ms, {slow / cold:.0f}x")
    print(f"each of {len(past)} that share a cache: {shared * 1000:.0f} ms, {slow / shared:.0f}x")


if __name__ == "__main__":
    main()
