"""A training step of TGCL4SR against its literal form: python -m benchmarks.speed_tgcl4sr

On ML-100K, without dropout, which the literal form lacks. Each form runs a few steps (forward and backward, without
sampling and the optimiser), and the time of an epoch is extrapolated from their targets. The literal form has one
Transformer pass for each prefix and one convolution for each position, in float32.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.splits import VALIDATION
from ensue.models.papers.tgcl4sr import TGCL4SR, TGCL4SRSettings
from ensue.models.papers.tgcl4sr.model import Batch
from ensue.nn.precision import mixed_precision
from tests.models import literal_tgcl4sr as literal


def seconds_per_target(loss: Callable[[Batch], Tensor], batches: list[Batch]) -> float:
    """The best of the steps, since the first also builds kernels."""
    times = []
    for batch in batches:
        started = time.perf_counter()
        loss(batch).backward()
        times.append((time.perf_counter() - started) / len(batch.targets))
    return min(times)


def fast_loss(model: TGCL4SR, bfloat16: bool, batch: Batch) -> Tensor:
    with mixed_precision(model.device, bfloat16):
        return model.loss(batch)[0]


def main() -> None:
    keep_freed_memory()
    split = load("ml-100k")
    events, rng = split.before(VALIDATION), np.random.default_rng(0)
    # At the paper's sizes the literal form computes up to 84,000 messages for each target, so its steps are smaller.
    for label, given, literal_size in (("defaults", {}, 256), ("preset=paper", {"preset": "paper"}, 2)):
        settings = TGCL4SRSettings.parse(given | {"dropout": 0, "edge_dropout": 0}, "tgcl4sr")
        model = TGCL4SR(settings, split.task(events)).train()
        epoch = model.batches(events, rng)
        batches = [epoch.build(group, rng) for group in epoch.groups[:2]]
        windows = max(1, len(epoch.groups[0]) * literal_size // settings.batch_size)
        smaller = [epoch.build(group[:windows], rng) for group in epoch.groups[:2]]
        slow = seconds_per_target(partial(literal.loss, model), smaller)
        print(f"{label}: literal, {slow * len(events):,.0f} s an epoch")
        for name, bfloat16 in (("float32", False), ("bfloat16 where native", True)):
            fast = seconds_per_target(partial(fast_loss, model, bfloat16), batches)
            print(f"{label}: {name}, {fast * len(events):,.1f} s an epoch, {slow / fast:,.0f} times faster", flush=True)


if __name__ == "__main__":
    main()
