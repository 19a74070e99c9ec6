"""Simulated experiments, read every day with the statistics of `ensue outcomes`: how many ever name a winner?

python -m benchmarks.experiments [--experiments 200] [--days 30]

Users arrive over the first half of the time. They differ widely in how often they come back, click, buy and spend.
"""

import argparse
import json
from collections.abc import Iterator

import numpy as np

from ensue.evaluation.experiments import Arm, compare

# The users of the main variant and of the other, and the share of each who buy.
SCENARIOS = [
    ((2000, 2000), (0.1, 0.1)),
    ((3800, 200), (0.1, 0.1)),
    ((100, 100), (0.5, 0.5)),
    ((2000, 2000), (0.1, 0.15)),
]


def daily_readings(rng: np.random.Generator, users: int, buying: float, days: int) -> Iterator[Arm]:
    """One arm, as it stands at the end of each day."""
    arrival = np.arange(users) % ((days + 1) // 2)
    present = np.arange(days)[:, None] >= arrival
    lists = present * rng.poisson(rng.lognormal(-1.5, 1, users), (days, users))
    lists[arrival, np.arange(users)] += 1
    followed = rng.binomial(lists, rng.beta(1, 9, users))
    buyers = np.flatnonzero(rng.random(users) < buying)
    orders = np.repeat(buyers, rng.geometric(0.5, len(buyers)))
    cells = rng.integers(arrival[orders], days), orders
    targets, value = np.zeros((2, days, users))
    np.add.at(targets, cells, 1)
    np.add.at(value, cells, rng.lognormal(3, 1.2, len(orders)))
    totals = [each.cumsum(axis=0) for each in (lists, followed, targets, value)]
    for day in range(days):
        yield Arm(*(each[day, present[day]] for each in totals))


def findings(seed: int, users: tuple[int, int], buying: tuple[float, float], days: int = 30) -> set[str]:
    """Each verdict that some day's reading gave; "clicks" if one called their difference real, which it never is."""
    rng = np.random.default_rng(seed)
    found: set[str | None] = set()
    for main, arm in zip(*(daily_readings(rng, *each, days) for each in zip(users, buying, strict=True)), strict=True):
        comparison = compare(arm, main, with_value=True)
        found |= {comparison.verdict, "clicks" if comparison.clicks.sign else None}
    return {each for each in found if each}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--experiments", type=int, default=200)
    parser.add_argument("--days", type=int, default=30)
    arguments = parser.parse_args()
    for users, buying in SCENARIOS:
        found = [findings(seed, users, buying, arguments.days) for seed in range(arguments.experiments)]
        counts = {name: sum(name in each for each in found) for name in ("better", "worse", "clicks")}
        print(json.dumps({"users": users, "buying": buying, "experiments": len(found), **counts}))


if __name__ == "__main__":
    main()
