"""Backups that are restored, and files that are overwritten under a running server."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from benchmarks.replicas import Replica, until
from ensue.storage.live import LiveEvent, StoreError, default_store, open_store
from ensue.storage.model_file import load
from tests.commands import ensue
from tests.server.support import fetched, health_once, post, seen, serving, write_model


def backed_up(model):
    path = model.with_name("backup.db")
    with closing(sqlite3.connect(default_store(model))) as store, closing(sqlite3.connect(path)) as backup:
        store.backup(backup)
    return path


def set_price(client, item, price):
    client.post("/items", json={"items": [{"id": item, "price": price}]}).raise_for_status()


def test_what_is_posted_after_a_restore_outlasts_a_restart(model):
    with serving(model) as client:
        backup = backed_up(model)
        for item in ("i1", "i2"):
            set_price(client, item, 1)
            post(client, ("new", item))
    ensue("update", model, "--store", default_store(model))
    shutil.copyfile(backup, default_store(model))
    with serving(model) as client:
        set_price(client, "i1", 2)
        post(client, ("new", "i3"))
    with serving(model) as client:
        assert [row["columns"]["price"] for row in fetched(client, "/items", id=["i1", "i2"])["items"]] == [2, 1]
        assert seen(client, "new") == ["i1", "i2", "i3"]


def test_a_backup_that_is_copied_over_a_served_store_takes_the_later_events(model):
    with serving(model) as client:
        post(client, ("early", "i1"))
        backup = backed_up(model)
        post(client, *[("undone", "i1")] * 500)
        shutil.copyfile(backup, default_store(model))
        for number in range(8):
            assert post(client, ("late", f"i{number}")) == (1, 0)
        health_once(client, lambda health: (health["status"], health["live_events"]) == ("ok", 9))
    with serving(model) as client:
        assert [len(seen(client, user)) for user in ("early", "undone", "late")] == [1, 0, 8]


def test_a_damaged_store_is_refused(model):
    path = default_store(model)
    with open_store(path) as store:
        store.append([LiveEvent("new", "i1", 10**18)])
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = 'by_user'"
        (start,) = database.execute(query).fetchone()
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(100))
    with pytest.raises(StoreError, match="damaged"), serving(model):
        pass


def test_a_store_is_as_private_as_its_model(model):
    model.chmod(0o440)
    with serving(model):
        assert default_store(model).stat().st_mode & 0o777 == 0o640


def test_workers_outlive_a_model_file_that_is_overwritten_in_place(model, tmp_path):
    later = write_model(tmp_path / "later.ensue", "popular")
    replica = Replica(["serve", model, "--workers", 2])
    try:
        before = replica.json("/recommend?user=u1")["items"]
        model.write_bytes(b"")
        assert all(replica.json("/recommend?user=u1")["items"] == before for _ in range(20))
        shutil.copyfile(later, model)
        until(lambda: {replica.json("/health")["model"] for _ in range(10)} == {"popular"})
    finally:
        replica.process.terminate()
        replica.process.join()


def test_a_start_reads_no_event_that_an_update_took_from_the_store(model):
    with serving(model) as client:
        post(client, ("new", "i1"), ("new", "i2"))
    ensue("update", model, "--store", default_store(model))
    with open_store(default_store(model)) as store:
        assert len(store.since(store.start(load(model).store_mark)).log) == 0
    with serving(model) as client:
        assert seen(client, "new") == ["i1", "i2"]
