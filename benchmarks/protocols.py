"""Sessions, baskets and last events, each under its published protocol. Lists come from the engine that serves them.

    python -m benchmarks.protocols diginetica transitions auto
    python -m benchmarks.protocols tafeng repeat auto
    python -m benchmarks.protocols beauty transitions

Each model is fitted once, as `ensue fit` would fit it, on a log that holds no test event.
"""

import argparse
import csv
import gzip
import os
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy import Curve
from benchmarks.logs import read, rows_of_log
from ensue.cli.allocator import keep_freed_memory
from ensue.data.clock import DAY
from ensue.data.log import Log
from ensue.data.query import Query
from ensue.engine.engine import Engine, Request
from ensue.evaluation.metrics import intervals, metric_values
from ensue.evaluation.protocol import Protocol
from ensue.io.reading import ReadOptions, read_log
from ensue.workflows.fit import fit
from ensue.workflows.options import start_run
from ensue.workflows.parts import joined

_BATCH = 2048
_SESSIONS_VALIDATING = 0.04  # the share of the rows, at the end


@dataclass(frozen=True)
class Case:
    log: Log
    protocol: Protocol
    requests: list[Request]
    answers: list[set[str]]
    k: int
    metrics: tuple[str, ...]


def data(name: str) -> Path:
    return Path(os.environ["ENSUE_DATA"]) / name


def diginetica() -> Case:
    """Every prefix of every test session is the history of an anonymous user."""
    log = read_log(data("diginetica/train.csv.gz"), ReadOptions(user="session_id", time="none"))
    rows = round(len(log) * (1 - _SESSIONS_VALIDATING)), len(log)
    with gzip.open(data("diginetica/test.csv.gz"), "rt") as file:
        tests = list(csv.DictReader(file))
    requests = [Request(None, None, test["history"].split()) for test in tests]
    protocol = Protocol(split="given", given_rows=rows, ties="order", repeats="allow")
    return Case(log, protocol, requests, [{test["target"]} for test in tests], 20, ("hr@20", "mrr@20"))


def tafeng() -> Case:
    """The last basket of each test user is the target. Those of a third of the other users validate."""
    log = read_log(data("tafeng/baskets.csv.gz"), ReadOptions(time="none", value="basket"))
    basket = log.fields["value"].astype(np.int64)
    last = np.zeros(len(log.users), dtype=np.int64)
    np.maximum.at(last, log.user, basket)
    # The file has no dates, so a user's baskets are a day apart, and all users end on one day.
    days = basket - last[log.user]
    log = replace(log, time=(10_000 + days) * DAY, clock=True, fields={}, settled={})
    tested = (days == 0) & np.isin(log.user, log.users.encode(data("tafeng/test-users.txt").read_text().split()))
    validating = (days == 0) & ~tested & (log.user % 3 == 0)
    train, validation = rows_of_log(log, ~tested & ~validating), rows_of_log(log, validating)
    rows = len(train), len(train) + len(validation)
    protocol = Protocol(split="given", given_rows=rows, ties="together", repeats="allow")
    answers = _items_by_user(rows_of_log(log, tested))
    requests = [Request(user, 10_000 * DAY - 1) for user in answers]
    return Case(joined([train, validation]), protocol, requests, list(answers.values()), 10, ("recall@10", "ndcg@10"))


def beauty(split: str) -> Case:
    """Each user's last event is cut from the file. Only a `split` of what is left lets a model search its settings."""
    log = read("beauty")
    order = np.lexsort((log.time, log.user))
    tested = np.zeros(len(log), dtype=bool)
    tested[order[np.cumsum(np.bincount(log.user)) - 1]] = True
    answers = _items_by_user(rows_of_log(log, tested))
    requests = [Request(user, None) for user in answers]
    known = rows_of_log(log, ~tested)
    return Case(known, Protocol(split=split, ties="order"), requests, list(answers.values()), 10, ("ndcg@10", "hr@10"))


def _items_by_user(log: Log) -> dict[str, set[str]]:
    items: dict[str, set[str]] = {}
    for user, item in zip(log.users.decode(log.user), log.items.decode(log.item), strict=True):
        items.setdefault(user, set()).add(item)
    return items


def figures(engine: Engine, case: Case) -> list[str]:
    ranks = []
    for start in range(0, len(case.requests), _BATCH):
        lists = engine.answer("user", case.requests[start : start + _BATCH], Query(k=case.k))
        for offered, wanted in zip(lists, case.answers[start:], strict=False):
            ranks += [offered.ids.index(item) + 1 if item in offered.ids else np.inf for item in wanted]
    values = metric_values(np.array(ranks), np.array(list(map(len, case.answers))), [case.k])
    bounds = intervals(values, np.arange(len(case.answers)))
    return ["{} {:.4f} ({:.3f}-{:.3f})".format(name, values[name].mean(), *bounds[name]) for name in case.metrics]


def main() -> None:
    cases = {
        "diginetica": diginetica,
        "tafeng": tafeng,
        "beauty": partial(beauty, "none"),
        "beauty-searched": partial(beauty, "last"),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", choices=cases)
    parser.add_argument("models", nargs="+", help="NAME or NAME:KEY=VALUE,KEY=VALUE")
    parser.add_argument("--time-limit", type=float)
    given = parser.parse_args()
    keep_freed_memory()
    case = cases[given.log]()
    for label in given.models:
        name, _, pairs = label.partition(":")
        settings = dict(pair.split("=") for pair in pairs.split(",") if pair)
        started = time.perf_counter()
        artifact = fit(case.log, name, settings, case.protocol, start_run(0, "auto", given.time_limit, Curve()))
        cost = f"fit {time.perf_counter() - started:.0f} s"
        print(given.log, label, *figures(Engine(artifact), case), f"n {len(case.requests)}", cost, sep="  ", flush=True)


if __name__ == "__main__":
    main()
