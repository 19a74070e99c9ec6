"""Who should hear about a product? On the wholesaler: next week's buyers among 200 users, for the 30 best-sellers.

    python -m benchmarks.audience repeat auto

The week is the log's last. With --validation it is the one before, evaluated by a model that has seen neither.
"""

import argparse

import numpy as np

from benchmarks.accuracy import Curve, parse_label
from benchmarks.logs import path_of, rows_of_log
from ensue.data.clock import DAY, WEEK
from ensue.data.log import Log
from ensue.data.query import Query
from ensue.engine.engine import Engine
from ensue.evaluation.protocol import Protocol
from ensue.io.reading import ReadOptions, read_log
from ensue.training.run import Run
from ensue.workflows.fit import fit

PRODUCTS, SIZE = 30, 200
HALF_LIFE_DAYS = (30, 60, 120, 240)


def weeks(validation: bool) -> tuple[Log, Log]:
    """The events before the week, and those in it."""
    log = read_log(path_of("online-retail"), ReadOptions(where="Quantity > 0"))
    cut = log.time.max() - (2 * WEEK if validation else WEEK)
    return rows_of_log(log, log.time <= cut), rows_of_log(log, (log.time > cut) & (log.time <= cut + WEEK))


def best_sellers(log: Log) -> np.ndarray:
    return np.argsort(-np.bincount(log.item), kind="stable")[:PRODUCTS]


def buyers(audiences: list[np.ndarray], items: np.ndarray, week: Log) -> float:
    pairs = zip(audiences, items, strict=True)
    return float(np.mean([np.isin(users, week.user[week.item == item]).sum() for users, item in pairs]))


def by_own_purchases(log: Log, item: int, half_life: int) -> np.ndarray:
    own = log.item == item
    decayed = np.bincount(log.user[own], 0.5 ** ((log.time.max() - log.time[own]) / half_life), len(log.users))
    return np.argsort(-decayed, kind="stable")[:SIZE]


def by_model(engine: Engine, log: Log, items: np.ndarray) -> list[np.ndarray]:
    return [log.users.encode(answer.ids) for answer in engine.audiences(log.items.decode(items), Query(k=SIZE))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", help="NAME or NAME:KEY=VALUE,KEY=VALUE")
    parser.add_argument("--validation", action="store_true")
    given = parser.parse_args()
    before, week = weeks(given.validation)
    items = best_sellers(before)
    for days in HALF_LIFE_DAYS:
        audiences = [by_own_purchases(before, item, days * DAY) for item in items]
        print(f"own purchases, half-life {days} days: {buyers(audiences, items, week):.1f} buyers")
    for label in given.models:
        engine = Engine(fit(before, *parse_label(label), Protocol(), Run(callback=Curve())))
        print(f"{label}: {buyers(by_model(engine, before, items), items, week):.1f} buyers")


if __name__ == "__main__":
    main()
