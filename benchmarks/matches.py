"""Who answers, and which contacts become matches.

python -m benchmarks.matches bitcoin-otc collegemsg speed-dating [--validation] [--set KEY=VALUE ...]

A model is fitted on a log's first nine tenths, and the rest streams in. The cases are the first contacts of that last
tenth, without its last 7 days. With --validation, the last tenth is dropped first. Speed dating has five folds of whole
waves, so the people of a fold have profiles and no events.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.logs import path_of, rows_of_log
from ensue import Recommender
from ensue.data.clock import DAY, SECOND
from ensue.evaluation.matches import auc, outcomes_of, reply_figures
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import split_log
from ensue.io.reading import ReadOptions, read_log
from ensue.training.run import Run
from ensue.workflows.trials import run_trial

ONE_POPULATION = {"two_sided": True, "same_population": True, "reciprocal": True}
LOGS = {
    "bitcoin-otc": ("bitcoin-otc/events.csv.gz", ReadOptions(value="rating"), Protocol(min_value=1, **ONE_POPULATION)),
    "collegemsg": ("collegemsg/CollegeMsg.txt.gz", ReadOptions(), Protocol(**ONE_POPULATION)),
}
FOLDS = 5


def folder() -> Path:
    return path_of("collegemsg").parents[1]


def streamed(name: str, settings: dict[str, Any], validation: bool) -> dict[str, float]:
    file, reading, protocol = LOGS[name]
    log = read_log(folder() / file, reading)
    if validation:
        log = rows_of_log(log, log.time < np.quantile(log.time, 0.9))
    split = split_log(log, replace(protocol, refit=True))
    (result,) = run_trial("auto", settings, split, Run()).results
    outcomes = outcomes_of(result.evaluation.targets, split.task(split.events))
    cases = outcomes.deadline <= log.time.max()
    gains = result.values["ndcg@10"]
    replies = reply_figures(result.replies[cases], outcomes.accepted[cases])
    return {
        "cases": cases.sum(),
        "matches": (cases & outcomes.accepted).sum(),
        "reply AUC": replies["auc"],
        "calibration error": replies["calibration_error"],
        "NDCG@10 on contacts": gains[cases].mean(),
        "NDCG@10 on matches": gains[cases & outcomes.accepted].mean(),
    }


def speed_dating(settings: dict[str, Any]) -> dict[str, float]:
    """Both answer at once, so a pair has a `reply` each way, and their product is the probability of a match."""
    dates = pd.read_csv(folder() / "speed-dating/dates.csv.gz")
    people = pd.read_csv(folder() / "speed-dating/people.csv.gz").drop(columns="wave")
    dates["time"] = 1_000_000_000 + dates["wave"] * (30 * DAY // SECOND)
    scored = []
    for fold in range(FOLDS):
        is_held_out = dates["wave"] % FOLDS == fold
        log = dates.loc[~is_held_out, ["user_id", "item_id", "time", "yes"]]
        model = Recommender("auto", settings)
        model.fit(log, users=people, features=list(people.columns[1:]), value="yes", min_value=1, **ONE_POPULATION)
        held_out = dates[is_held_out]
        theirs, own = (model.score(held_out[["user_id", "item_id"]], side=side) for side in ("user", "item"))
        columns = {"score": theirs["score"], "reply": theirs["reply"], "both": theirs["reply"] * own["reply"]}
        scored.append(held_out.assign(**{name: values.to_numpy() for name, values in columns.items()}))
    dates = pd.concat(scored)
    contacts = dates[dates["yes"] == 1]
    replies = reply_figures(contacts["reply"].to_numpy(), contacts["partner_yes"].to_numpy() == 1)
    matched = dates["match"].to_numpy() == 1
    return {
        "cases": len(dates),
        "match AUC of score": auc(dates["score"].to_numpy(), matched),
        "of reply": auc(dates["reply"].to_numpy(), matched),
        "of reply each way": auc(dates["both"].to_numpy(), matched),
        "reply AUC": replies["auc"],
        "calibration error": replies["calibration_error"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", choices=[*LOGS, "speed-dating"])
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    settings = dict(pair.split("=", 1) for pair in arguments.set)
    for name in arguments.logs:
        started = time.process_time()
        figures = streamed(name, settings, arguments.validation) if name in LOGS else speed_dating(settings)
        shown = ", ".join(f"{key} {value:.4g}" for key, value in figures.items())
        print(f"{name}: {shown}; {time.process_time() - started:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
