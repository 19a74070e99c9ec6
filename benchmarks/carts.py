"""What else goes in this basket? On the wholesaler's last 5%: given 3 items of a basket of 6 or more, precision@6.

    python -m benchmarks.carts cooccurrence auto

With --validation, the 5% before those are evaluated, by a model that has seen neither.
"""

import argparse

import numpy as np

from benchmarks.accuracy import Curve, parse_label
from benchmarks.logs import path_of, rows_of_log
from ensue.cli.allocator import keep_freed_memory
from ensue.data.histories import Histories
from ensue.data.log import Log
from ensue.evaluation.protocol import Protocol
from ensue.io.reading import ReadOptions, read_log
from ensue.ranking.scorer import Scorer
from ensue.storage.model_file import Artifact
from ensue.training.run import Run
from ensue.workflows.fit import fit

GIVEN, K = 3, 6


def precisions(artifact: Artifact, later: Log, live: bool) -> tuple[float, float, int]:
    """For a visitor, and for the customer. With `live`, a request sees the later events that came before it."""
    dataset = artifact.dataset.extended(later)[0] if live else artifact.dataset
    rng, baskets = np.random.default_rng(0), {}
    for user, item, time in zip(later.user.tolist(), later.item.tolist(), later.time.tolist(), strict=True):
        baskets.setdefault((time, user), set()).add(item)
    chosen = {key: rng.permutation(sorted(items)) for key, items in sorted(baskets.items()) if len(items) >= K}
    time, user = np.array(list(chosen)).T
    codes = dataset.items.encode(later.items.texts)
    given = np.concatenate([codes[items[:GIVEN]] for items in chosen.values()])
    basket = Histories(np.full(len(time), GIVEN), given, np.repeat(time - 1, GIVEN)).where(given >= 0)
    figures = []
    for query_users in (np.full(len(time), -1), dataset.users.encode(later.users.decode(user))):
        lists = (
            Scorer(artifact.models["user"]).top(dataset.timeline().live(query_users, time - 1, basket=basket), K).items
        )
        hits = [np.isin(row, codes[items[GIVEN:]]).mean() for row, items in zip(lists, chosen.values(), strict=True)]
        figures.append(float(np.mean(hits)))
    return *figures, len(time)


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", help="NAME or NAME:KEY=VALUE,KEY=VALUE")
    parser.add_argument("--validation", action="store_true")
    given = parser.parse_args()
    log = read_log(path_of("online-retail"), ReadOptions(where="Quantity > 0"))
    cut, end = np.quantile(log.time, (0.9, 0.95) if given.validation else (0.95, 1), method="lower")
    for label in given.models:
        artifact = fit(rows_of_log(log, log.time < cut), *parse_label(label), Protocol(), Run(callback=Curve()))
        later = rows_of_log(log, (log.time >= cut) & (log.time <= end))
        for live, histories in ((True, "live"), (False, "as fitted")):
            visitor, customer, count = precisions(artifact, later, live)
            figures = f"precision@{K} {visitor:.4f} for a visitor, {customer:.4f} for the customer"
            print(f"{label}, histories {histories}: {figures}; {count} baskets", flush=True)


if __name__ == "__main__":
    main()
