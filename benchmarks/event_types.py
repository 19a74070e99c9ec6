"""Purchases in the last tenth of a log with event types, and likes in a log of ratings.

    python -m benchmarks.event_types retailrocket auto repeat
    python -m benchmarks.event_types likes auto

The model is fitted on the first nine tenths, and a request comes one second before its purchase. With --validation,
it is fitted on eight tenths and evaluated on the ninth.
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.accuracy import Curve, parse_label
from benchmarks.logs import path_of, rows_of_log
from ensue.cli.allocator import keep_freed_memory
from ensue.data.clock import SECOND
from ensue.data.log import Log
from ensue.data.targets import Targets
from ensue.data.task import VALUE
from ensue.evaluation.evaluator import rank_targets
from ensue.evaluation.protocol import Protocol
from ensue.io.reading import ReadOptions, read_log
from ensue.ranking.scorer import Scorer
from ensue.storage.model_file import Artifact
from ensue.training.run import Run
from ensue.workflows.fit import fit

LIKE = 4


def judged(artifact: Artifact, later: Log, wanted: np.ndarray, lead: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the `wanted` rows of a later log: NDCG@10, whether the user had met the item, and the lists."""
    timeline = (dataset := artifact.dataset.extended(later)[0]).timeline()
    rows = np.flatnonzero(wanted)[np.argsort(later.time[wanted], kind="stable")]
    users = dataset.users.encode(later.users.decode(later.user[rows]))
    items = dataset.items.encode(later.items.decode(later.item[rows]))
    past = timeline.live(users, later.time[rows] - lead)
    targets = Targets(past, np.ones(len(rows), dtype=np.int64), items, as_sets=False, negatives=None)
    evaluation, history = rank_targets(Scorer(artifact.models["user"]), targets, 10), past.history()
    met = np.bincount(history.rows, history.items == items[history.rows], len(rows)) > 0
    return evaluation.values([10])["ndcg@10"], met, evaluation.lists


def purchases(name: str, label: str, tenths: int) -> None:
    log = read_log(path_of(name), ReadOptions(type="event"))
    cut, end = np.append(np.sort(log.time), log.time.max() + 1)[
        [len(log) * tenths // 10, len(log) * (tenths + 1) // 10]
    ]
    protocol = Protocol(target=("buy",), repeats="allow")
    artifact = fit(rows_of_log(log, log.time < cut), *parse_label(label), protocol, Run(callback=Curve()))
    later = rows_of_log(log, (log.time >= cut) & (log.time < end))
    gains, met, _ = judged(artifact, later, artifact.dataset.feedback.is_target(later.fields, len(later)), SECOND)
    apart = f"{gains[met].mean():.4f} on {met.sum():,} that follow an event on the item"
    print(f"{name} {label}: NDCG@10 {gains.mean():.4f}; {apart}, {gains[~met].mean():.4f} on {(~met).sum():,} others")


def likes(label: str, tenths: int) -> None:
    """Both ways are evaluated on the same likes. With --where, low ratings are missing from the histories too."""
    log = read_log(path_of("ml-100k"), ReadOptions(value=3))
    cut, end = np.append(np.sort(log.time), log.time.max() + 1)[
        [len(log) * tenths // 10, len(log) * (tenths + 1) // 10]
    ]
    liked = log.fields[VALUE] >= LIKE
    ways = {
        "--min-value": (log, np.ones(len(log), dtype=bool), Protocol(min_value=LIKE, ties="order")),
        "--where": (replace(log, fields={}), liked, Protocol(ties="order")),
    }
    for way, (source, kept, protocol) in ways.items():
        artifact = fit(
            rows_of_log(source, kept & (log.time < cut)), *parse_label(label), protocol, Run(callback=Curve())
        )
        rows = kept & (log.time >= cut) & (log.time < end)
        gains, _, lists = judged(artifact, rows_of_log(source, rows), liked[rows], SECOND)
        asked = np.flatnonzero(rows & liked)[np.argsort(log.time[rows & liked], kind="stable")]
        items = artifact.dataset.extended(rows_of_log(source, rows))[0].items
        offered = log.items.encode(items.texts)[lists]
        rated_at = np.full((len(log.users), len(log.items)), log.time.max() + 1)
        rated_at[log.user, log.item] = log.time
        rated = (rated_at[log.user[asked, None], offered] < log.time[asked, None]).mean()
        print(f"ml-100k {label} {way}: NDCG@10 {gains.mean():.4f} on {len(gains):,}; {rated:.1%} of entries were rated")


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", choices=["retailrocket", "tmall", "likes"])
    parser.add_argument("models", nargs="+", help="NAME or NAME:KEY=VALUE,KEY=VALUE")
    parser.add_argument("--validation", action="store_true")
    given = parser.parse_args()
    for label in given.models:
        if given.log == "likes":
            likes(label, 9 - given.validation)
        else:
            purchases(given.log, label, 9 - given.validation)


if __name__ == "__main__":
    main()
