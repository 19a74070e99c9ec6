import sqlite3
from contextlib import closing

import pytest

from ensue.errors import EnsueError
from ensue.io.reading import event_key
from ensue.storage.live import LiveEvent, LiveStore, default_store, is_store


def rows_of(log):
    return list(zip(log.users.decode(log.user), log.items.decode(log.item), log.time.tolist(), strict=True))


def test_events_come_back_as_they_arrived(tmp_path):
    path = default_store(tmp_path / "shop.ensue")
    events = [LiveEvent("007", "7", 30, "x"), LiveEvent("1e3", "Zoë", -10), LiveEvent("a", "b", 20, "y")]
    with closing(LiveStore(path)) as store:
        assert len(store.log()) == 0
        assert [each is not None for each in store.append([*events, events[0]])] == [True, True, True, False]
    assert path.name == "shop.ensue.db" and is_store(path)
    with closing(LiveStore(path)) as store:
        assert rows_of(store.log()) == [event[:3] for event in events]
        assert store.log().event_keys.tolist() == [event_key("x"), 0, event_key("y")]


def test_forgetting_leaves_no_trace_while_the_store_is_open_elsewhere(tmp_path):
    with closing(LiveStore(tmp_path / "live.db")) as server:
        for start in range(0, 3000, 500):
            server.append([LiveEvent(f"user{n % 7}!", f"item{n % 11}!", n) for n in range(start, start + 500)])
        (last,) = server.append([LiveEvent("user3!", "item1!", 0)])
        with closing(LiveStore(server.path)) as other:
            other.forget(["user3!"], ["item5!"])
        content = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert b"user2!" in content and b"user3!" not in content and b"item5!" not in content
        assert server.erasures() and len(server.log()) == sum(n % 7 != 3 and n % 11 != 5 for n in range(3000))
        server.append([LiveEvent("later", "item1!", 0)])
        assert rows_of(server.since(last)[1]) == [("later", "item1!", 0)]


@pytest.mark.parametrize("kind", ["text", "database", "later"])
def test_other_files_are_refused_and_left_whole(tmp_path, kind):
    path = tmp_path / "live.db"
    if kind == "later":
        LiveStore(path).close()
    if kind == "text":
        path.write_text("user,item,time\n" * 100)
    else:
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 2" if kind == "later" else "CREATE TABLE theirs (x)")
    content = path.read_bytes()
    with pytest.raises(EnsueError, match="Upgrade Ensue" if kind == "later" else "not an Ensue live store"):
        LiveStore(path)
    assert path.read_bytes() == content and is_store(path) == (kind == "later")


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(EnsueError, match="its folder exists"):
        LiveStore(tmp_path / "nowhere" / "live.db")


def test_a_new_store_waits_for_another_server_that_is_starting(tmp_path, monkeypatch):
    LiveStore(tmp_path / "live.db").close()
    with closing(sqlite3.connect(tmp_path / "live.db", isolation_level=None)) as other:
        other.execute("PRAGMA journal_mode = DELETE")  # as a store is until the end of its first opening
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr("time.sleep", lambda _: other.commit())
        with closing(LiveStore(tmp_path / "live.db")) as store:
            assert store.append([LiveEvent("a", "b", 1)]) == [1]
            assert (tmp_path / "live.db-wal").exists()
