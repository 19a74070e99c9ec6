"""Thirty days of the demo's feed, with new products arriving: clicks with impressions and exploration, and without.

python -m benchmarks.feed [--seeds 5]

Each seed has its own new products, which its loops share. Clicks and impressions are streamed in daily,
and the model is updated three times.
"""

import argparse
import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ensue.callback import Callback
from ensue.data.clock import DAY, MINUTE, to_iso
from ensue.data.log import Log
from ensue.data.query import Query
from ensue.demo import synthetic
from ensue.demo.feed import Feed
from ensue.demo.year import DAYS, START
from ensue.engine.engine import Engine, Request
from ensue.evaluation.protocol import Protocol
from ensue.io.reading import ReadOptions
from ensue.storage.live.impressions import ShownList, impressions_of
from ensue.storage.model_file import Artifact
from ensue.training.run import Run
from ensue.workflows import update
from ensue.workflows.catalogues import with_catalogues
from ensue.workflows.fit import fit

CUSTOMERS = 200
VISITS = 250  # a day
LAUNCHES = 2  # a day
UPDATES = (4, 10, 20)  # the days that begin with one
SETTINGS = {"dim": 32, "epochs": 5}
# Whether impressions are given to the model, and the share that is explored.
LOOPS = {"neither": (False, 0.0), "impressions and explore=0.1": (True, 0.1), "impressions alone": (True, 0.0)}


def small_shop() -> Log:
    log = synthetic.shop_log()
    log = log.without(log.user >= CUSTOMERS, "of other customers")
    return with_catalogues(log, None, ReadOptions(), Callback(), synthetic.shop_catalogues()["item"], None)


def clicks_of_loop(log: Log, artifact: Artifact, seed: int, days: int, with_impressions: bool, explore: float) -> int:
    feed = Feed(log, np.random.default_rng(seed))
    products = synthetic.shop_catalogues()["item"]
    engine = Engine(replace(artifact, models=copy.deepcopy(artifact.models)))
    random = np.random.default_rng([seed, 1])
    clicks: list[tuple[str, str, int]] = []  # these three, since the last update
    shown: list[ShownList] = []
    launched: list[dict[str, Any]] = []
    total = 0
    for day in range(days):
        if day in UPDATES:
            engine = Engine(updated(engine.artifact, clicks, shown, launched, seed))
            for each in (clicks, shown, launched):
                each.clear()
        engine.random = random
        morning = START + (DAYS + day) * DAY
        new = [feed.launch(products, 10_000 * (seed + 1) + LAUNCHES * day + number) for number in range(LAUNCHES)]
        new = [row | {"available_from": to_iso(morning)} for row in new]
        engine.change("item", new)
        launched += new
        users = list(dict.fromkeys(feed.visitors(VISITS)))
        requests = [Request(user, morning + number * MINUTE) for number, user in enumerate(users)]
        today = []
        lists = []
        for request, answer in zip(requests, engine.answer("user", requests, Query(explore=explore)), strict=True):
            clicked, _ = feed.show(request.query_user, answer.ids)
            today += [
                (request.query_user, item, request.time + MINUTE) for item in np.array(answer.ids)[clicked].tolist()
            ]
            lists.append(ShownList(request.query_user, request.time, None, answer.ids))
        engine.record(*zip(*today, strict=True))
        clicks += today
        total += len(today)
        if with_impressions:
            engine.show(impressions_of((0, *each.row()) for each in lists))
            shown += lists
    return total


def updated(
    artifact: Artifact, clicks: list[tuple], shown: list[ShownList], launched: list[dict[str, Any]], seed: int
) -> Artifact:
    rows = [(each.user, item, each.time, place) for each in shown for place, item in enumerate(each.items, 1)]
    events = pd.DataFrame(clicks, columns=["user", "item", "time"])
    impressions = pd.DataFrame(rows, columns=["user", "item", "time", "position"])
    for table in (events, impressions):
        table["time"] = pd.to_datetime(table["time"], utc=True)
    changes = update.Changes(events, items=launched, impressions=impressions if rows else None)
    return update.update(artifact, changes, Run(seed), force=True).artifact


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--loops", type=int, default=len(LOOPS), help="Run only the first so many.")
    given = parser.parse_args()
    log = small_shop()
    names = list(LOOPS)[: given.loops]
    artifact = fit(log, "auto", SETTINGS, Protocol(), Run(0))
    clicks = []
    for seed in range(given.seeds):
        clicks.append([clicks_of_loop(log, artifact, seed, given.days, *LOOPS[name]) for name in names])
        print(f"seed {seed}:", dict(zip(names, clicks[-1], strict=True)), flush=True)
    counts = np.array(clicks)
    for name, gains in zip(names[1:], (counts[:, 1:] / counts[:, :1] - 1).T, strict=True):
        low, high = stats.ttest_1samp(gains, 0).confidence_interval()
        print(f"{name}: {gains.mean():+.1%} clicks against neither (95% interval {low:+.1%} to {high:+.1%})")


if __name__ == "__main__":
    main()
