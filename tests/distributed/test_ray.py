"""On Ray itself, which starts slowly. Those that are marked run with `pytest -m cluster`."""

import socket
import sys
from pathlib import Path

import pytest

from benchmarks import cluster
from ensue import distributed
from tests.commands import ensue, refused
from tests.distributed.support import assert_same_data, shop, write_parts


@pytest.fixture
def fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_parts(shop(), tmp_path / "log", count=2)
    ensue("fit", "log", "--model", "popular", "--split", "none")
    return tmp_path / "model.ensue"


def test_a_local_cluster_fits_the_same_events_and_leaves_nothing(fitted):
    words = ("fit", "log", "--model", "popular", "--split", "none", "--out", "ray.ensue", "--ray", "local")
    ran = cluster.ensue(*words, ENSUE_PARTITION_EVENTS=400)
    assert_same_data("ray.ensue", fitted)
    assert "15 copies" in ran.err
    assert not list(Path().glob(".ensue-ray-*"))


def test_an_unreachable_cluster_leaves_the_model_whole(fitted):
    before = fitted.read_bytes()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"No Ray cluster answers at {address}" in refused("fit", "log", "--ray", address)
    assert "HOST:PORT" in refused("fit", "log", "--ray", "locl")
    assert fitted.read_bytes() == before
    assert not list(Path().glob(".ensue-ray-*"))


def test_a_missing_extra_is_named(fitted, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    for name in [name for name in sys.modules if name.startswith("ensue.distributed.")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(distributed, name.rpartition(".")[2])
    assert "needs the extra ensue[ray]" in refused("fit", "log", "--ray", "local")


@pytest.mark.cluster
def test_two_nodes_finish_with_a_worker_killed_in_each_stage(tmp_path):
    found = cluster.faults(tmp_path)
    assert found["killed"] == ["partitioning", "reading", "training", "writing"]
    assert found["resumed"] and found["same events"] and found["same lists"]
    assert found["parts"] == 2
    assert found["ndcg"][0] == pytest.approx(found["ndcg"][1], rel=0.1)
