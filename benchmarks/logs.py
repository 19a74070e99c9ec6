"""The public logs, and the protocol that each is usually measured with."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ensue.callback import Callback
from ensue.data.clock import SECOND
from ensue.data.events import take_fields
from ensue.data.log import Log
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import Split, split_log
from ensue.io.reading import ReadOptions, read_log
from ensue.workflows.catalogues import with_catalogues

LOGS = {
    "ml-100k": ("ml-100k/u.data.gz", Protocol(split="last")),
    "ml-1m": ("ml-1m/events.csv.gz", Protocol(split="last")),
    "beauty": ("beauty/events.csv.gz", Protocol(split="last")),
    "games": ("games/events.csv.gz", Protocol(split="last")),
    "movietweetings": ("movietweetings/ratings.dat.gz", Protocol()),
    "askubuntu": ("askubuntu/ask.inter.gz", Protocol(cuts=(1404144000 * SECOND, 1430409600 * SECOND), two_sided=True)),
    "collegemsg": ("collegemsg/CollegeMsg.txt.gz", Protocol(two_sided=True)),
    "online-retail": ("online-retail/invoices.csv.gz", Protocol(ties="together")),
    "diginetica": ("diginetica/train.csv.gz", Protocol()),
    "retailrocket": ("retailrocket/events.csv.gz", Protocol(repeats="allow")),
    "tmall": ("tmall/events.csv.gz", Protocol(repeats="allow")),
    "globo": ("globo/events.csv.gz", Protocol(repeats="exclude")),
    # The cuts of the Temporal Graph Benchmark: after 70% and 85% of the edges.
    "tgbl-wiki": ("wikipedia/events.csv.gz", Protocol(cuts=(1862653 * SECOND, 2218300 * SECOND), repeats="allow")),
}
COLUMNS = {"diginetica": {"user": "session_id", "time": "none"}}  # those that the reader does not guess
CATALOGUES = {  # the files of items and of users, beside the log
    "ml-100k": ("u.item", "users.csv.gz"),
    "ml-1m": ("movies.dat", "users.csv.gz"),
    "beauty": ("items.csv.gz", None),
    "movietweetings": ("movies.dat", None),
}


def path_of(name: str) -> Path:
    if "ENSUE_DATA" not in os.environ:
        raise SystemExit("Set ENSUE_DATA to the folder of public logs that docs/benchmarks.md describes.")
    return Path(os.environ["ENSUE_DATA"]) / LOGS[name][0]


def read(name: str, catalogue: bool = False) -> Log:
    log = read_log(path_of(name), ReadOptions(**COLUMNS.get(name, {})))
    if not catalogue:
        return log
    items, users = (None if file is None else path_of(name).with_name(file) for file in CATALOGUES[name])
    return with_catalogues(log, path_of(name), ReadOptions(), Callback(), items, users)


def load(name: str, catalogue: bool = False, **options: object) -> Split:
    """The log, split by its usual protocol with any options changed."""
    return split_log(read(name, catalogue), replace(LOGS[name][1], **options))


def rows_of_log(log: Log, kept: np.ndarray) -> Log:
    fields = dict(take_fields(log.fields, kept))
    return replace(log, user=log.user[kept], item=log.item[kept], time=log.time[kept], fields=fields)
