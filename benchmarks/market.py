"""Market-level ranking: expected matches in a synthetic market, and coverage, stability and exposure on a log.

python -m benchmarks.market synthetic 300 200 -k 200
python -m benchmarks.market synthetic 20000 20000
python -m benchmarks.market log askubuntu trending transitions
"""

import argparse
import resource
import time

import numpy as np
import torch

from benchmarks.logs import load
from ensue.cli.allocator import keep_freed_memory
from ensue.data.clock import DAY
from ensue.data.events import Events
from ensue.evaluation.market import exposure_gini, gini, market_report
from ensue.evaluation.splits import TEST
from ensue.models import find_model
from ensue.ranking.market import BETA, market_lists
from ensue.ranking.scorer import Lists, top_k
from ensue.training.run import Run
from ensue.workflows.trials import run_trial
from tests.ranking.markets import expected_matches, market_of


class Preferences:
    """Half uniform noise and half a shared linear popularity, computed on demand so that no grid is ever held."""

    def __init__(self, query_users: int, partners: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.shape = query_users, partners
        self.factors = rng.uniform(1e4, 1e5, query_users), rng.uniform(1e4, 1e5, partners)
        self.popularity = np.linspace(1, 0, partners)

    def __getitem__(self, index: np.ndarray | tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Whole rows, or (query users, partners) broadcast against each other."""
        query_users, partners = index if isinstance(index, tuple) else (index[:, None], slice(None))
        noise = torch.from_numpy(self.factors[0][query_users] * self.factors[1][partners]).frac_()
        return noise.add_(torch.from_numpy(self.popularity[partners])).div_(2).numpy()


def pairwise_lists(own: Preferences, theirs: Preferences | None, k: int) -> Lists:
    """By one's own preference, or by its product with the partner's."""
    parts, everyone = [], np.arange(own.shape[1])
    for rows in np.array_split(np.arange(own.shape[0]), -(-own.shape[0] // 32)):
        scores = own[rows] if theirs is None else own[rows] * theirs[everyone, rows[:, None]]
        parts.append(top_k(torch.from_numpy(scores), k))
    return Lists(np.concatenate([part.items for part in parts]), np.concatenate([part.scores for part in parts]))


def synthetic(given: argparse.Namespace) -> None:
    p, q, k = Preferences(given.users, given.items, 0), Preferences(given.items, given.users, 1), given.k

    def show(name: str, users: Lists, items: Lists) -> None:
        matches = expected_matches(p, q, users.items, items.items)
        spread = f"of items' matches {gini(matches.sum(0), given.items):.3f}"
        exposure = f"Gini of items' exposure {exposure_gini(users, given.items):.3f}"
        print(f"{name:16} {matches.sum():9,.1f} matches  {exposure}, {spread}", flush=True)

    for beta in given.beta:
        started = time.perf_counter()
        show(f"market, {beta}", *market_lists(*market_of(p, q), k, beta=beta).values())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{'':16} {time.perf_counter() - started:.0f} s, peak memory {peak:.2f} GB", flush=True)
    show("fusion", pairwise_lists(p, q, k), pairwise_lists(q, p, k))
    show("one-sided", pairwise_lists(p, None, k), pairwise_lists(q, None, k))


def recent_activity(events: Events, half_life_days: float) -> np.ndarray:
    """Each user's events, halved in weight for every half-life, and scaled to a mean of 1."""
    counts = np.bincount(events.user, 0.5 ** ((events.time[-1] - events.time) / (half_life_days * DAY)))
    return counts / counts.mean()


def on_log(given: argparse.Namespace) -> None:
    split = load(given.log, same_population=given.same_population, max_targets=100)
    known = split.before(TEST)
    activity = {side: recent_activity(known.seen_from(side), 30) for side in split.sides}
    activity["item"] *= known.n_users / known.n_items  # every match takes one place on each side
    for name in given.models:
        fixed = find_model(name).settings_type().model_dump() if given.no_search else {}
        models = run_trial(name, fixed, split, Run()).models
        rows = market_report(models, split, given.k)
        rows["market, by activity"] = market_report(models, split, given.k, activity)["market"]
        for label, figures in rows.items():
            print(
                given.log, name, label, *(f"{key} {value:.4f}" for key, value in figures.items()), sep="  ", flush=True
            )


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    generated, logged = commands.add_parser("synthetic"), commands.add_parser("log")
    generated.add_argument("users", type=int)
    generated.add_argument("items", type=int)
    generated.add_argument("--beta", type=float, nargs="+", default=[BETA])
    logged.add_argument("log", choices=("askubuntu", "collegemsg"))
    logged.add_argument("models", nargs="+")
    logged.add_argument("--same-population", action="store_true")
    logged.add_argument("--no-search", action="store_true", help="keep default settings, and search none on validation")
    for command, run in ((generated, synthetic), (logged, on_log)):
        command.add_argument("-k", type=int, default=50)
        command.set_defaults(run=run)
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
