"""What a server does with no flag: erasures last, copies count once, and a store belongs to one shop."""

import os
import shutil
import time

import pytest

from benchmarks.replicas import until
from ensue.data.clock import SECOND, to_iso
from ensue.errors import EnsueError
from ensue.server.variants import Experiment
from ensue.storage.live import default_store
from tests.commands import ensue, write_csv
from tests.logs import chain_rows
from tests.server.support import fetched, health_once, post, seen, serving, write_model

ROWS = chain_rows()
END = ROWS[-1][2] // SECOND


def test_a_retry_does_not_bring_back_who_was_forgotten(client, model):
    assert post(client, ("gone", "i1", None, "a")) == (1, 0)
    ensue("update", model, "--forget", "gone")
    health_once(client, lambda health: health["loads"] == 2)
    assert (post(client, ("gone", "i1", None, "a")), seen(client, "gone")) == ((0, 1), [])


def test_a_host_that_loads_an_erasure_late_keeps_the_later_events(model, tmp_path):
    store, copy = tmp_path / "shared.db", tmp_path / shutil.copy(model, tmp_path / "copy.ensue")
    with serving(model, store=store) as first, serving(copy, store=store) as second:
        ensue("update", model, "--store", store, "--forget", "u1")
        until(lambda: seen(second, "u1") == [])  # with the old file still
        assert post(first, *(("u1", f"i{n}") for n in range(3))) == (3, 0)
        shutil.copyfile(model, copy)
        health_once(second, lambda health: health["loads"] == 2)
        assert seen(second, "u1") == ["i0", "i1", "i2"]
    with serving(write_model(tmp_path / "refit.ensue"), store=store) as client:
        assert seen(client, "u1") == ["i0", "i1", "i2"]


def test_an_event_counts_once_however_it_is_sent_and_logged(client, model, tmp_path):
    before = seen(client, "u1")
    lines = [("u1 ", item, END + 1, "order") for item in ("i1", "i2", "i3")]
    assert [post(client, *lines) for _ in range(2)] == [(3, 0), (0, 3)]
    log = write_csv(tmp_path / "log.csv", [(user, item, to_iso(when * SECOND)) for user, item, when, _ in lines])
    ensue("update", model, log)
    assert health_once(client, lambda health: health["loads"] == 2)["live_events"] == 0
    assert seen(client, "u1") == [*before, "i1", "i2", "i3"]


def test_any_event_may_have_a_value(client):
    receipt = client.post("/events", json={"events": [{"user": "new", "item": "i1", "value": 9.5}]})
    assert receipt.json() == {"accepted": 1, "duplicates": 0}


def test_a_later_catalogue_file_holds_over_a_live_change(model, tmp_path):
    def price():
        with serving(model) as client:
            return fetched(client, "/items", id="i1")["items"][0]["columns"]["price"]

    log = write_csv(tmp_path / "log.csv", [(user, item, to_iso(when)) for user, item, when in ROWS])
    items = write_csv(tmp_path / "items.csv", [(f"i{n}", 3.49) for n in range(30)], ("item", "price"))
    with serving(model) as client:
        client.post("/items", json={"items": [{"id": "i1", "price": 0.99}]}).raise_for_status()
    for modified, expected in ((time.time() - 60, 0.99), (time.time() + 1, 3.49)):
        os.utime(items, (modified, modified))
        ensue("fit", log, "--items", items, "--model", "popular", "--split", "none", "--out", model)
        assert price() == expected


def test_another_shops_model_is_refused_on_a_store_unless_forced(model, tmp_path):
    films = write_model(tmp_path / "films.ensue", rows=[(user, f"film{item}", when) for user, item, when in ROWS])
    store, beside = default_store(model), Experiment.parse([f"films={films}:10"])
    for path, settings in ((model, {"experiment": beside}), (films, {})):
        with pytest.raises(EnsueError, match="--store"), serving(path, store=store, **settings):
            pass
    coffee = model.read_bytes()
    with serving(films, store=store, force=True) as client:
        films.write_bytes(coffee)
        assert "--store" in health_once(client, lambda health: health["status"] == "degraded")["problem"]
