"""The public logs, and the protocol that each is usually measured with."""

import os
from dataclasses import replace
from pathlib import Path

from ensue.core.clock import SECOND
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import Split, split_log
from ensue.io.reading import read_log

LOGS = {
    "ml-100k": ("ml-100k/u.data.gz", Protocol(split="last")),
    "ml-1m": ("ml-1m/events.csv.gz", Protocol(split="last")),
    "beauty": ("beauty/events.csv.gz", Protocol(split="last")),
    "movietweetings": ("movietweetings/ratings.dat.gz", Protocol()),
    "askubuntu": ("askubuntu/ask.inter.gz", Protocol(cuts=(1404144000 * SECOND, 1430409600 * SECOND), two_sided=True)),
    "collegemsg": ("collegemsg/CollegeMsg.txt.gz", Protocol(two_sided=True)),
    "online-retail": ("online-retail/invoices.csv.gz", Protocol(ties="together")),
}


def path_of(name: str) -> Path:
    if "ENSUE_DATA" not in os.environ:
        raise SystemExit("Set ENSUE_DATA to the folder of public logs that docs/benchmarks.md describes.")
    return Path(os.environ["ENSUE_DATA"]) / LOGS[name][0]


def load(name: str, **options: object) -> Split:
    """The log, split by its usual protocol with any options changed."""
    return split_log(read_log(path_of(name)), replace(LOGS[name][1], **options))
