"""Nightly updates of real logs, with broken exports beside the good ones: python -m benchmarks.nights

Each log is fitted up to a day, and then gets every calendar day as an export of its own, empty days too. Before a
night's true export, copies of the model are offered broken ones.
"""

import argparse
import copy
import logging
from collections import Counter
from logging.handlers import MemoryHandler

import numpy as np
import pandas as pd

from benchmarks.logs import read
from ensue import EnsueError, Recommender

# Before Easter, before the 4th of July, and before a burst of new users.
STARTS = {"online-retail": "2011-04-10", "movietweetings": "2013-06-20", "ml-100k": "1997-11-01"}
DAY = pd.Timedelta(days=1)
SHORT = 0.1  # of a night's rows


def frame_of(name: str) -> pd.DataFrame:
    log = read(name)
    columns = {"user": log.users.decode(log.user), "item": log.items.decode(log.item), "time": pd.to_datetime(log.time)}
    return pd.DataFrame(columns).sort_values("time", kind="stable")


def day_of(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    return log[(log.time >= day) & (log.time < day + DAY)]


def broken_exports(night: pd.DataFrame, known: pd.DataFrame, foreign: pd.DataFrame) -> dict[str, pd.DataFrame]:
    foreign = foreign.assign(time=night.time.iloc[0].floor("D") + (foreign.time - foreign.time.dt.floor("D")))
    rng = np.random.default_rng(0)

    def as_known(column: str) -> np.ndarray:
        """As where two shops both count their ids from 1."""
        codes, distinct = pd.factorize(foreign[column])
        return rng.choice(known[column].unique(), len(distinct))[codes]

    return {
        "renamed items": night.assign(item=night.item + "-EU"),
        "renamed users": night.assign(user=night.user + "-EU"),
        "another shop": foreign,
        "another shop, with ids that collide": foreign.assign(user=as_known("user"), item=as_known("item")),
    }


def outcome(shop: Recommender, export: pd.DataFrame) -> tuple[bool, str]:
    """Whether the update was refused, and all that it said."""
    notes = MemoryHandler(capacity=1000)
    logging.getLogger("ensue").addHandler(notes)
    try:
        shop.update(export, epochs=1)
    except EnsueError as error:
        return True, str(error)
    finally:
        logging.getLogger("ensue").removeHandler(notes)
    return False, " ".join(record.getMessage() for record in notes.buffer)


def nights(name: str, logs: dict[str, pd.DataFrame], options: argparse.Namespace) -> None:
    log = logs[name]
    start = pd.Timestamp(options.start or STARTS[name])
    known = log[(log.time < start) & (log.time >= start - options.days * DAY)]
    other = next(logs[each] for each in logs if each != name)
    foreign_days = other.time.dt.floor("D").unique()[30:]
    shop = Recommender(options.model).fit(known, time_limit=options.time_limit)
    tried: Counter[str] = Counter()
    found: Counter[str] = Counter()

    def count(what: str, happened: bool, is_wanted: bool, words: str) -> None:
        tried[what] += 1
        found[what] += happened
        if happened != is_wanted and options.verbose:
            print(f"  {day.date()}, {what}: {happened}. {words}")

    for number in range(options.nights):
        day = start + number * DAY
        night = day_of(log, day)
        if len(night) and number % options.every == 0:
            # An update works on a copy of the models, so the shop itself stays as it is.
            for kind, export in broken_exports(night, known, day_of(other, foreign_days[number])).items():
                refused, words = outcome(copy.copy(shop), export)
                count(f"{kind}: refused", refused, True, words)
            _, words = outcome(copy.copy(shop), night.head(max(1, int(SHORT * len(night)))))
            count("first tenth alone: noted", "unusually short" in words, True, words)
        refused, words = outcome(shop, night)
        count("good: refused", refused, False, words)
        count("good: noted as short", "unusually short" in words, False, words)
    print(f"{name}, {options.model}, {options.nights} nights from {start.date()}")
    for what in sorted(tried):
        print(f"  {what} {found[what]} of {tried[what]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=list(STARTS))
    parser.add_argument("--model", default="transitions")
    parser.add_argument("--time-limit", type=float, help="for the fit, in seconds")
    parser.add_argument("--start", help="the first night")
    parser.add_argument("--days", type=int, default=365, help="the most that the fit gets")
    parser.add_argument("--nights", type=int, default=30)
    parser.add_argument("--every", type=int, default=1, help="try broken exports only once in so many nights")
    parser.add_argument("--verbose", action="store_true", help="print each unwanted outcome")
    options = parser.parse_args()
    logging.getLogger("ensue").setLevel(logging.INFO)
    logs = {name: frame_of(name) for name in STARTS}
    for name in options.logs:
        nights(name, logs, options)


if __name__ == "__main__":
    main()
