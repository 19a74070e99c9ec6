"""What `update` recovers, on MovieTweetings: python -m benchmarks.update

A `sasrec` model of the first three quarters of the training period gets the last quarter, with and without training,
beside a fresh fit of the whole period. All are evaluated on the test events (or, with --validation, on those).
With --often, the last quarter comes in 24 updates.
"""

import sys
import time
from dataclasses import replace
from itertools import pairwise

import numpy as np

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.evaluator import rank_targets
from ensue.evaluation.splits import TEST, TRAIN, VALIDATION, Split
from ensue.evaluation.targets import targets_of
from ensue.models import find_model
from ensue.ranking.scorer import Scorer
from ensue.training.run import Run
from ensue.workflows.fitting import fine_tune, fit_model


def main() -> None:
    keep_freed_memory()
    split, kind = load("movietweetings"), find_model("sasrec")
    targets = targets_of(split, VALIDATION if "--validation" in sys.argv else TEST)

    def until(events: int) -> Split:
        return replace(split, phase=np.where(np.arange(len(split.events)) < events, TRAIN, TEST))

    def fitted(events: int) -> tuple[object, float]:
        """With no validation, so that the fresh fit is not slowed by what an update skips."""
        started = time.perf_counter()
        model, _ = fit_model(kind, kind.settings_type(), until(events), "user", Run())
        return model, time.perf_counter() - started

    model, _ = fitted(first := split.counts[TRAIN] * 3 // 4)
    fresh, fresh_seconds = fitted(split.counts[TRAIN])
    appended, best = (rank_targets(Scorer(each), targets).ndcg() for each in (model, fresh))
    started = time.perf_counter()
    ends = np.linspace(first, split.counts[TRAIN], 25 if "--often" in sys.argv else 2).astype(int)
    for known, end in pairwise(ends):
        fine_tune(model, until(end).before(VALIDATION), Run(), new_share=1 - known / end)
    seconds, updated = time.perf_counter() - started, rank_targets(Scorer(model), targets).ndcg()
    print(f"NDCG@10: appended {appended:.4f}, updated {updated:.4f}, fresh {best:.4f}")
    print(f"The update closes {(updated - appended) / (best - appended):.0%} of the gap", end=" ")
    print(f"in {seconds:.1f} s, {seconds / fresh_seconds:.0%} of the fresh fit's {fresh_seconds:.1f} s.")


if __name__ == "__main__":
    main()
