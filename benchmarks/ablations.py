"""The ablations of the published models: each row changes one setting of `preset=small`.

    python -m benchmarks.ablations reseq stam tgcl4sr tgsrec

That preset is the paper's method at a laptop's size, without Ensue's extensions. Training runs for a fixed number of
epochs. A figure is NDCG@10 on test events. ReSeq ranks each partner among 100 random people, as its paper does, and
its figure is the mean of both sides; the others rank the whole catalogue.
"""

import argparse
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.data.events import Events
from ensue.evaluation.evaluator import judge
from ensue.evaluation.splits import TEST, VALIDATION, Split
from ensue.evaluation.targets import targets_of
from ensue.models import find_model
from ensue.models.base import build
from ensue.ranking.scorer import Scorer
from ensue.training.loop import train
from ensue.training.run import Run

REQUESTS = 2000  # at most, for each side


@dataclass(frozen=True)
class Study:
    log: str
    epochs: int
    changes: str  # separated by spaces
    protocol: dict[str, Any] = field(default_factory=dict)
    latest: int | None = None  # train on so many of each user's latest training events


STUDIES = {
    "reseq": Study(
        "collegemsg",
        2,
        "shared_basis=false active_mask=bidirectional micro_pool=mean distillation=0",
        {"same_population": True, "negatives": 100, "min_history": 1},
        latest=20,
    ),
    "stam": Study("ml-100k", 6, "aggregator=mean positions=false train_attention=false", {"split": "ratio"}, 20),
    "tgcl4sr": Study(
        "ml-100k",
        3,
        "graph=false edge_time=false edge_user=false subgraph_contrast=false disturbance_contrast=false mmd=false",
        latest=20,
    ),
    "tgsrec": Study("movietweetings", 2, "aggregator=uniform time_encoding=none layers=0"),
}


def training_events(split: Split, latest: int | None) -> Events:
    events = split.before(VALIDATION)
    if latest is None:
        return events
    index = events.by_user
    steps_back = np.repeat(index.offsets[1:] - 1, index.degrees) - np.arange(len(events))
    kept = events.take(np.sort(index.positions[steps_back < latest]))
    return replace(kept, n_users=events.n_users, n_items=events.n_items)


def ndcg(name: str, change: str, split: Split, seed: int, phase: int) -> float:
    study, kind = STUDIES[name], find_model(name)
    given = {"preset": "small", "epochs": study.epochs}
    if change != "none":
        given |= dict(pair.split("=") for pair in change.split(","))
    events = training_events(split, study.latest)
    task = split.task(events)
    model = build(kind, kind.sized(kind.settings_type.parse(given, name), events, task), task, seed)
    train(model, events, Run(seed))
    samples = [targets_of(split, phase, side).sample(REQUESTS) for side in split.sides]
    return float(np.mean([judge(Scorer(model), targets).ndcg() for targets in samples]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", choices=STUDIES)
    parser.add_argument("--changes", nargs="+", metavar="KEY=VALUE", help="only these rows; none is the whole model")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--validation", action="store_true", help="measure on validation events, for tuning")
    given = parser.parse_args()
    keep_freed_memory()
    phase = VALIDATION if given.validation else TEST
    for name in given.models:
        study = STUDIES[name]
        split = load(study.log, **study.protocol)
        for change in given.changes or ["none", *study.changes.split()]:
            started = time.process_time()
            figures = [ndcg(name, change, split, seed, phase) for seed in given.seeds]
            seconds = (time.process_time() - started) / len(figures)
            by_seed = " ".join(f"{figure:.4f}" for figure in figures)
            print(f"{name} {change}: NDCG@10 {np.mean(figures):.4f} ({by_seed}), {seconds:.0f} s each", flush=True)


if __name__ == "__main__":
    main()
