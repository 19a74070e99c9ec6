"""ReSeq and the baselines on a two-sided log: one fit of each, measured under several protocols.

    python -m benchmarks.reseq askubuntu popular trending recency reseq reseq:clock=false

`sampled` ranks each partner among 100 random people, where both parties have a history. `authors` does so
for the test matches that ReSeq's authors keep. `full` ranks everyone, for every test event.
Training runs for all its epochs, without validation; the baselines choose their settings on it.
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.evaluator import rank_targets
from ensue.evaluation.splits import TEST, VALIDATION, Split
from ensue.evaluation.targets import Targets, targets_of
from ensue.models import find_model
from ensue.models.base import Learner, Model, build
from ensue.ranking.scorer import Scorer
from ensue.training.loop import train
from ensue.training.run import Run
from ensue.workflows.fitting import fine_tune, fit_model


def fitted(label: str, split: Split, seed: int) -> list[Model]:
    """The model that answers each side."""
    name, _, pairs = label.partition(":")
    kind, events = find_model(name), split.before(VALIDATION)
    settings = kind.settings_type.parse(dict(pair.split("=") for pair in pairs.split(",") if pair), name)
    if not kind.serves_both_sides:
        models = [fit_model(kind, settings, split, side, Run(seed))[0] for side in split.sides]
        for model, side in zip(models, split.sides, strict=True):
            fine_tune(model, split.before(TEST).seen_from(side), Run(seed), new_share=0)
        return models
    task = split.task(events)
    model = build(kind, kind.sized(settings, events, task), task, seed)
    assert isinstance(model, Learner)
    train(model, events, Run(seed))
    return [model, model]


def authors_subset(split: Split) -> Split:
    """Only test matches where both had a history before the pair's first match, as in the authors' code."""
    events = split.events

    def first(keys: np.ndarray) -> np.ndarray:
        _, positions, index = np.unique(keys, return_index=True, return_inverse=True)
        return positions[index]

    kept = np.maximum(first(events.user), first(events.item)) < first(events.user.astype(np.int64) << 32 | events.item)
    return replace(split, phase=np.where(kept, split.phase, VALIDATION))


def report(label: str, models: list[Model], sides: list[Targets], k: int) -> None:
    for model, targets in zip(models, sides, strict=True):
        started = time.perf_counter()
        values = rank_targets(Scorer(model), targets).values([k])
        figures = [f"{metric}@{k} {values[f'{metric}@{k}'].mean():.4f}" for metric in ("hr", "ndcg")]
        cost = f"n {len(targets)}, {time.perf_counter() - started:.1f} s"
        print(f"  {label:14} {targets.past.side} asks", *figures, cost, sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", choices=("askubuntu", "collegemsg"))
    parser.add_argument("models", nargs="+", help="NAME or NAME:KEY=VALUE,KEY=VALUE")
    parser.add_argument("--protocols", nargs="+", choices=("sampled", "authors", "full"), default=["sampled", "full"])
    parser.add_argument("--micro", type=int, metavar="TARGETS", help="compare macro and micro on so many targets")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    keep_freed_memory()
    split = load(given.log, same_population=given.log == "collegemsg")
    among_100 = replace(split, protocol=replace(split.protocol, negatives=100, min_history=1))
    authors = authors_subset(replace(split, protocol=replace(split.protocol, negatives=100)))
    splits = {"sampled": among_100, "authors": authors, "full": split}
    targets = {name: [targets_of(each, TEST, side) for side in split.sides] for name, each in splits.items()}
    for label in given.models:
        started = time.perf_counter()
        models = fitted(label, split, given.seed)
        print(f"{given.log} {label}: fitted in {time.perf_counter() - started:.0f} s")
        for protocol in given.protocols:
            report(protocol, models, targets[protocol], 10 if protocol == "full" else 5)
        if given.micro and models[0].name == "reseq":
            for score in ("macro", "micro"):
                models[0].settings = models[0].settings.model_copy(update={"score": score, "shortlist": 101})
                models[0].eval()
                report(f"sampled, {score}", models, [each.sample(given.micro) for each in targets["sampled"]], 5)


if __name__ == "__main__":
    main()
