"""The estimators of `ensue estimate`: against the `obp` package on Open Bandit's files, and on simulated logs.

python -m benchmarks.estimators [--peer PYTHON]
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from ensue import EnsueError, Recommender
from ensue.callback import Callback
from ensue.data.impressions import Impressions
from ensue.data.query import Query
from ensue.engine.placements import Placements
from ensue.evaluation.experiments import Estimate
from ensue.evaluation.off_policy import Weighted, reward_model
from ensue.storage.model_file import load
from ensue.workflows.estimate import Sources, replayed

LOGS = 200
ITEMS = 100
PLACES = 5
GROUPS = 4  # of users, each with its own click rates
# Lists, the share explored, and how many of the new model's places differ from the logging one's.
SETTINGS = ((10_000, 0.1, 5), (10_000, 0.1, 2), (3_000, 0.3, 5), (30_000, 0.1, 5))


def estimates(sample: Weighted, logged: np.ndarray, new: np.ndarray) -> list[Estimate]:
    return [sample.ips(), sample.snips(), sample.doubly_robust(logged, new)]


def against_obp(peer: str, name: str, folder: Path) -> None:
    """A model's own lists, through the whole of `estimate`; and a policy that shows any item alike."""
    path = Path(os.environ["ENSUE_DATA"]) / "obd" / f"{name}.csv.gz"
    clicks = pd.read_csv(path).query("click == 1")
    events = pd.DataFrame({"user": range(len(clicks)), "item": clicks["item_id"], "time": clicks["timestamp"]})
    Recommender("popular").fit(events, split="none").save(folder / f"{name}.ensue")
    replay = replayed(load(folder / f"{name}.ensue"), Sources(path), Query(), Placements(), True, Callback())
    rows = replay.rows
    items = np.arange(len(rows.items))
    predict = reward_model(rows.item, rows.position, rows.clicked, rows.request)
    rates = np.stack([predict(np.full(len(rows), item)) for item in items], axis=1)
    own = estimates(replay.weighted(), predict(rows.item), predict(replay.entries))
    even = Weighted(rows.clicked, 1 / len(items) / rows.propensity, rows.request)
    policies = {
        "popular": (replay.entries[:, None] == items, own),
        "uniform": (np.full(rates.shape, 1 / len(items)), estimates(even, predict(rows.item), rates.mean(1))),
    }
    for policy, (probabilities, ours) in policies.items():
        theirs = _of_obp(peer, rows, probabilities, rates, folder)
        pairs = ", ".join(f"{each.value:.9f} / {other:.9f}" for each, other in zip(ours, theirs, strict=True))
        gap = max(abs(each.value / other - 1) for each, other in zip(ours, theirs, strict=True))
        print(f"{name}, {policy}: IPS, SNIPS, DR, ours / obp: {pairs}; largest relative gap {gap:.0e}")


def _of_obp(peer: str, rows: Impressions, probabilities: np.ndarray, rates: np.ndarray, folder: Path) -> list[float]:
    """obp wants [rows, items, positions], and reads only each row's own position."""
    at_position = (rows.position[:, None] == np.arange(1, 4))[:, None]
    # Where the model's list is short it shows nothing, which is one more item that nobody clicks.
    probabilities = np.append(probabilities, 1 - probabilities.sum(1, keepdims=True), axis=1)
    np.savez(
        folder / "arrays.npz",
        reward=rows.clicked.astype(np.int64),
        action=rows.item.astype(np.int64),
        position=rows.position.astype(np.int64) - 1,
        pscore=rows.propensity,
        action_dist=probabilities[:, :, None].repeat(3, axis=2),
        estimated_rewards_by_reg_model=np.pad(rates, ((0, 0), (0, 1)))[:, :, None] * at_position,
    )
    command = [peer, str(Path(__file__).with_name("peer_obp.py")), str(folder / "arrays.npz")]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def coverage(lists: int, explore: float, differing: int) -> None:
    random = np.random.default_rng(0)
    appeal = 0.05 * random.lognormal(0, 0.6, (GROUPS, ITEMS))
    logging = np.argsort(-appeal * random.lognormal(0, 1.0, appeal.shape))[:, :PLACES]
    new = logging.copy()
    new[:, :differing] = np.argsort(-appeal * random.lognormal(0, 0.5, appeal.shape))[:, :differing]
    weights = random.uniform(1, 3, ITEMS)
    weights /= weights.sum()
    requests = np.arange(lists).repeat(PLACES)
    places = np.tile(np.arange(PLACES), lists)
    truth = (np.take_along_axis(appeal, new, 1) / np.sqrt(np.arange(PLACES) + 1)).mean()
    found = []
    for _ in range(LOGS):
        groups = random.integers(GROUPS, size=lists)[requests]
        eagerness = random.uniform(0.2, 1.8, lists)[requests]  # the clicks of one list go together
        items = logging[groups, places]
        is_drawn = random.random(len(items)) < explore
        items[is_drawn] = random.choice(ITEMS, is_drawn.sum(), p=weights)
        propensities = explore * weights[items] + (1 - explore) * (items == logging[groups, places])
        clicks = random.random(len(items)) < eagerness * appeal[groups, items] / np.sqrt(places + 1)
        sample = Weighted(clicks, (items == new[groups, places]) / propensities, requests)
        try:
            sample.require_support()
        except EnsueError:
            continue
        predict = reward_model(items, places, clicks, requests)
        found.append(
            [(each.low, each.high) for each in estimates(sample, predict(items), predict(new[groups, places]))]
        )
    low, high = np.array(found).T
    shares = ", ".join(f"{share:.1%}" for share in ((low <= truth) & (truth <= high)).mean(1))
    print(
        f"{lists:,} lists, explore {explore}, {differing} of {PLACES} places differ: {LOGS - len(found)} logs refused; "
        f"IPS, SNIPS, DR cover {truth:.1%} in {shares}; mean width {100 * (high - low).mean():.1f} points"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", help="The Python of an environment with obp 0.4.1.")
    given = parser.parse_args()
    if given.peer:
        with tempfile.TemporaryDirectory() as folder:
            for name in ("random", "bts"):
                against_obp(given.peer, name, Path(folder))
    for setting in SETTINGS:
        coverage(*setting)


if __name__ == "__main__":
    main()
