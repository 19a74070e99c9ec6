"""What impressions and context add to `auto`.

    python -m benchmarks.feedback impressions
    python -m benchmarks.feedback context --days 2

`impressions` fits on EB-NeRD's first week and the reads before it. The second week's impressions and clicks are then
streamed in, and each of its requests is scored from strictly earlier data: within its shown items, and among all.
`context` fits Globo with and without its six context columns, and tests the first also on requests that give none.
"""

import argparse
import time
from dataclasses import replace
from typing import Any

import pandas as pd

from benchmarks.logs import path_of
from ensue import Recommender
from ensue.callback import Callback
from ensue.cli.allocator import keep_freed_memory
from ensue.evaluation.evaluator import rank_targets
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.results import held_out
from ensue.evaluation.splits import split_log
from ensue.io.reading import ReadOptions
from ensue.ranking.scorer import Scorer
from ensue.training.run import Run
from ensue.workflows.reading import read_noted
from ensue.workflows.trials import fit_sides

EVENT = ["user_id", "item_id", "timestamp"]
GLOBO_CONTEXT = "environment,device_group,os,country,region,referrer_type"


def impressions(settings: dict[str, str], max_targets: int | None) -> None:
    folder = path_of("globo").parent.with_name("ebnerd")
    shown = pd.read_csv(folder / "impressions.csv.gz", parse_dates=["timestamp"])
    reads = pd.read_csv(folder / "history.csv.gz", parse_dates=["timestamp"], usecols=EVENT)
    first, second = (shown.loc[shown.split.eq("train") == week, ["request_id", *EVENT, "clicked"]] for week in (1, 0))
    events = pd.concat([reads[reads.timestamp < shown.timestamp.min()], first.loc[first.clicked == 1, EVENT]])
    started = time.process_time()
    model = Recommender(settings=settings, verbose=True).fit(events, impressions=first, max_targets=1000)
    print(f"fit: {time.process_time() - started:.0f} s of CPU")
    clicks = second.loc[second.clicked == 1, EVENT]
    result = model.evaluate(clicks, impressions=second, max_targets=max_targets)["results"][0]
    print("second week, within shown lists:", _figure(result["shown"], "auc", "requests"))
    print("second week, among all items:", _figure(result, "ndcg@10", "targets"))


def _figure(result: dict[str, Any], metric: str, unit: str) -> str:
    low, high = result["intervals"][metric]
    return f"{metric} {result['metrics'][metric]:.4f} ({low:.4f} to {high:.4f}) on {result[unit]:,} {unit}"


def context(settings: dict[str, str], days: float | None, max_targets: int | None) -> None:
    events = pd.read_csv(path_of("globo")).drop(columns="session_id")
    if days:
        events = events[events.timestamp < events.timestamp.min() + days * 86_400_000]
    for columns in (None, GLOBO_CONTEXT):
        log = read_noted(events, ReadOptions(context=columns), Callback())
        split = split_log(log, Protocol(repeats="exclude", max_targets=max_targets))
        scorer = Scorer(fit_sides("auto", settings, split, Run(0)).models["user"])
        targets = held_out(split, "user")
        name = "with context" if columns else "without context"
        print(
            f"{name}: NDCG@10 {rank_targets(scorer, targets).ndcg():.4f} "
            f"on {len(targets):,} targets of {len(log):,} events"
        )
        if columns:
            blank = replace(targets, past=replace(targets.past, context={}))
            print(f"fitted with it, asked without: NDCG@10 {rank_targets(scorer, blank).ndcg():.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("impressions", "context"))
    parser.add_argument("--days", type=float, help="Keep only Globo's first days.")
    parser.add_argument("--max-targets", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = dict(pair.split("=", 1) for pair in arguments.set)
    keep_freed_memory()
    if arguments.what == "impressions":
        impressions(settings, arguments.max_targets)
    else:
        context(settings, arguments.days, arguments.max_targets)


if __name__ == "__main__":
    main()
