"""A log with all that reading must settle across files, and what makes two models' data the same."""

import numpy as np
import pandas as pd

from ensue.data.clock import SECOND
from ensue.distributed.columns import columns_of
from ensue.storage.model_file import load
from tests.logs import chain_rows

TYPED = ("--type-col", "kind", "--value-col", "stars", "--negative-types", "return", "--target", "buy")


def shop(users=60, coarse=1):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(chain_rows(users), columns=["user", "item", "time"])
    frame["time"] = frame["time"] // (coarse * SECOND) * coarse
    frame["kind"] = rng.choice(["buy", "view", "return"], len(frame), p=[0.6, 0.35, 0.05])
    frame["stars"] = rng.integers(1, 6, len(frame))
    return frame


def write_parts(frame, folder, count=4, overlap=15):
    """Each file also has the last rows of the one before."""
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), count)):
        part = frame.iloc[max(0, rows[0] - overlap) : rows[-1] + 1]
        part.to_csv(folder / f"part-{number}.csv", index=False)
    return folder


def assert_same_data(one, other):
    ours, theirs = (load(path).dataset for path in (one, other))
    assert ours.users.texts == theirs.users.texts
    assert ours.items.texts == theirs.items.texts
    assert ours.feedback == theirs.feedback
    for table, expected in zip(ours.events.tables, theirs.events.tables, strict=True):
        np.testing.assert_equal(columns_of(table), columns_of(expected))
        np.testing.assert_equal(*(vars(each.by_user)["positions"] for each in (table, expected)))
        np.testing.assert_equal(*(vars(each.by_item)["positions"] for each in (table, expected)))


def read_parts(folder):
    return pd.concat(map(pd.read_csv, sorted(folder.glob("part-*"))), ignore_index=True)
