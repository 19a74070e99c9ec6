"""A cluster in this process. All work still goes through bytes, and rows reach a group in no order."""

import pickle
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ensue.distributed import jobs, lists, training
from ensue.distributed.cluster import GROUP, Cluster
from ensue.distributed.partitioned import Partitioned
from ensue.distributed.shipping import packed, unpacked

# What may be derived from the whole log: mapped files, and values whose size follows the ids or a partition.
_BOUNDED = {
    "index",
    "first",
    "some users",
    "statistic",
    "counts",
    "group trend",
    "transitions",
    "basket gap",
    "spectrum",
    "latest pauses",
    "only refused",
}


class InProcess(Cluster):
    def map(self, work, pieces):
        work = unpacked(packed(work))
        return (pickle.loads(pickle.dumps(work(piece))) for piece in pieces)

    def map_if_slow(self, work, pieces):
        yield from map(work, pieces[:1])
        yield from self.map(work, pieces[1:])

    def shuffle(self, rows_of, pieces, gather, groups):
        rows = pa.concat_tables(self.map(rows_of, range(pieces)))
        rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
        found = sorted(pc.unique(rows[GROUP]).to_pylist())
        assert found[-1] < groups
        return {group: gather(group, rows.filter(pc.equal(rows[GROUP], group)).drop_columns(GROUP)) for group in found}


@pytest.fixture
def in_process(monkeypatch):
    @contextmanager
    def connected(address, beside=None):
        with TemporaryDirectory() as folder:
            yield InProcess(Path(folder), (3,), True, partition_events=150)

    def trainer(work, **_):
        return SimpleNamespace(fit=lambda: SimpleNamespace(return_value=work()))

    def derived(self, key, build, version=None):
        assert (key if isinstance(key, str) else key[0]) in _BOUNDED, f"{key} may hold a value for every event"
        return unchecked(self, key, build, version)

    unchecked = Partitioned.derived
    monkeypatch.setattr(Partitioned, "derived", derived)
    monkeypatch.setattr(jobs, "connected", connected)
    monkeypatch.setattr(lists, "connected", connected)
    monkeypatch.setattr(training, "DataParallelTrainer", trainer)
    monkeypatch.setattr(training, "_join", lambda *_: None)
    monkeypatch.setattr(training.torch, "set_num_threads", lambda _: None)
