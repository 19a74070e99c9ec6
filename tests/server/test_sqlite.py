"""What only a store in a file has to get right."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from ensue.errors import EnsueError
from ensue.storage.live import FORMAT_VERSION, LiveEvent, ServedList, StoreError, is_store, open_store, sqlite
from tests.release.stored import LIVE_EVENTS, STORE


def bytes_in(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


def test_forgetting_leaves_no_trace_while_the_store_is_open_elsewhere(tmp_path):
    with open_store(tmp_path / "live.db") as server:
        for start in range(0, 3000, 500):
            server.append([LiveEvent(f"user{n % 7}!", f"item{n % 11}!", n) for n in range(start, start + 500)])
        server.change("user", [{"user": "user3!", "city": "Secretville"}])
        server.append_lists([(ServedList("1", 1, "user", "user2!", "", "main", "abc", ["item5!"]), server.head())])
        with open_store(server.name) as other:
            other.forget(["user3!"], ["item5!"])
        content = bytes_in(tmp_path)
        assert b"user2!" in content and not any(text in content for text in (b"user3!", b"item5!", b"Secretville"))
        assert len(server.log()) == sum(n % 7 != 3 and n % 11 != 5 for n in range(3000))


def test_forgetting_fails_while_a_reader_keeps_the_old_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_SECONDS", 0.01)
    with open_store(tmp_path / "live.db") as store, closing(sqlite3.connect(store.name)) as reader:
        store.append([LiveEvent("Wanda", "x", 1)])
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        with pytest.raises(StoreError, match="forget again"):
            store.forget(["Wanda"], [])
        reader.rollback()
        store.forget(["Wanda"], [])
        assert b"Wanda" not in bytes_in(tmp_path)


@pytest.mark.parametrize("kind", ["text", "database", "later"])
def test_other_files_are_refused_and_left_whole(tmp_path, kind):
    path = tmp_path / "live.db"
    if kind == "later":
        open_store(path).close()
    if kind == "text":
        path.write_text("user,item,time\n" * 100)
    else:
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}" if kind == "later" else "CREATE TABLE t (x)")
    content = path.read_bytes()
    with pytest.raises(EnsueError, match="Upgrade Ensue" if kind == "later" else "not an Ensue live store"):
        open_store(path)
    assert path.read_bytes() == content and is_store(path) == (kind == "later")


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(EnsueError, match="its folder exists"):
        open_store(tmp_path / "nowhere" / "live.db")


def test_a_new_store_waits_for_another_server_that_is_starting(tmp_path, monkeypatch):
    open_store(tmp_path / "live.db").close()
    with closing(sqlite3.connect(tmp_path / "live.db", isolation_level=None)) as other:
        other.execute("PRAGMA journal_mode = DELETE")  # as a store is until the end of its first opening
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr("time.sleep", lambda _: other.commit())
        with open_store(tmp_path / "live.db") as store:
            assert store.append([LiveEvent("a", "b", 1)]) == [1]
            assert (tmp_path / "live.db-wal").exists()


def test_a_migration_that_is_cut_off_leaves_version_1_whole(tmp_path, monkeypatch):
    path, steps = shutil.copy(STORE, tmp_path), sqlite._MIGRATIONS[2]
    for done in range(1, len(steps) + 1):
        folder = tmp_path / str(done)

        class Killed(sqlite3.Connection):
            """Copies the files as a kill after this step would leave them."""

            def execute(self, statement, *values, step=steps[done - 1], folder=folder):
                cursor = super().execute(statement, *values)
                if statement != step:
                    return cursor
                folder.mkdir()
                for file in tmp_path.glob("live.db*"):
                    shutil.copy(file, folder)
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(sqlite.SQLiteStore, "_connect", lambda _: Killed(path, isolation_level=None))
            open_store(path)
        with closing(sqlite3.connect(folder / "live.db")) as left:
            assert left.execute("PRAGMA user_version").fetchone() == (1,)
        with open_store(folder / "live.db") as store:
            assert len(store.log()) == len(LIVE_EVENTS)


def test_a_running_server_of_version_1_can_still_write_after_the_migration(tmp_path):
    with closing(sqlite3.connect(shutil.copy(STORE, tmp_path), isolation_level=None)) as old:
        old.execute("SELECT count FROM erasures").fetchall()
        with open_store(tmp_path / "live.db") as store:
            cursor = store.head()
            old.execute("INSERT OR IGNORE INTO events (user, item, time, key) VALUES ('late', 'x', 1, NULL)")
            assert store.since(cursor).log.users.texts == ["late"]


def test_the_log_is_checkpointed_only_under_the_write_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOG_BYTES", 1)
    with open_store(tmp_path / "live.db") as store:
        locked = []
        store._checkpointer.set_trace_callback(lambda _: locked.append(store._database.in_transaction))
        for number in range(20):
            store.append([LiveEvent("a", "b", number)])
        assert locked and all(locked)
        assert store._execute("PRAGMA wal_autocheckpoint") == [(0,)]
        assert (tmp_path / "live.db-wal").stat().st_size < 50_000


def test_a_moved_store_is_refused_is_whole_and_can_be_put_back(tmp_path):
    path, moved = tmp_path / "live.db", tmp_path / "moved.db"
    with open_store(path) as store:
        store.append([LiveEvent("a", "b", 1)])
        path.rename(moved)
        with pytest.raises(StoreError, match="deleted, moved or replaced"):
            store.append([LiveEvent("a", "b", 2)])
        with open_store(shutil.copy(moved, tmp_path / "copy.db")) as copy:
            assert len(copy.log()) == 1
        moved.rename(path)
        assert store.append([LiveEvent("a", "b", 3)]) == [2]
