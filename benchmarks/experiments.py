"""Simulated experiments through the store and `ensue outcomes`: how often is a difference called real?

python -m benchmarks.experiments [--experiments 200] [--users 1000]

Users differ widely in how many lists they ask for and in how often they follow one, as real ones do.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from ensue.callback import Callback
from ensue.data.clock import DAY, MINUTE
from ensue.data.task import Feedback
from ensue.server.variants import Experiment
from ensue.storage.live import LiveEvent, ServedList, open_store
from ensue.workflows.outcomes import MAIN, VariantOutcome, outcomes


def simulated_users(rng: np.random.Generator, users: int) -> tuple[np.ndarray, np.ndarray]:
    """For each user, the number of lists and the chance of following one, which is a tenth on average."""
    return np.ceil(rng.lognormal(1, 1, users)).astype(int), rng.beta(1, 9, users)


def experiment(seed: int, users: int, lift: float) -> list[VariantOutcome]:
    """The main variant, and one with three users in ten whose lists are followed `lift` times as often."""
    rng, design = np.random.default_rng(seed), Experiment.parse(["new=new.ensue:30"])
    lists, events = [], []
    for number, (count, chance) in enumerate(zip(*simulated_users(rng, users), strict=True)):
        user = f"{seed}-{number}"
        variant = design.variant_of(user)
        for visit, draw in enumerate(rng.random(count)):
            when = 2 * visit * DAY
            lists.append(ServedList(f"{user}-{visit}", when, "user", user, design.label, variant, "v", ["a", "b"]))
            if draw < (chance if variant == MAIN else chance * lift):
                events.append(LiveEvent(user, "b", when + MINUTE))
    with tempfile.TemporaryDirectory() as folder, open_store(Path(folder, "live.db")) as store:
        cursor = store.head()
        store.append_lists([(served, cursor) for served in lists])
        store.append(events)
        return outcomes(store, Feedback(), DAY, Callback())


def _differ_by_lists(main: VariantOutcome, variant: VariantOutcome) -> bool:
    """The usual test, which wrongly takes each list for an independent trial."""
    variance = sum(each.rate.value * (1 - each.rate.value) / each.lists for each in (main, variant))
    return abs(variant.rate.value - main.rate.value) > 1.96 * variance**0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--experiments", type=int, default=200)
    parser.add_argument("--users", type=int, default=1000)
    arguments = parser.parse_args()
    for lift, count in ((1, arguments.experiments), (1.5, arguments.experiments // 4)):
        results = [experiment(seed, arguments.users, lift) for seed in range(count)]
        called_real = sum(variant.significant for _, variant in results)
        naive = sum(_differ_by_lists(*result) for result in results)
        print(
            json.dumps({"lift": lift, "experiments": count, "called_real": called_real, "if_lists_were_users": naive})
        )


if __name__ == "__main__":
    main()
