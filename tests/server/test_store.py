"""What SQLite and PostgreSQL must both do."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ensue.data.task import Feedback
from ensue.errors import EnsueError
from ensue.io.reading import event_key
from ensue.storage.live import LiveEvent, ServedList, open_store, store_name

SHOP = Feedback(("view", "buy"), ("buy",), has_values=True)


@pytest.fixture
def store(location):
    with open_store(location) as store:
        yield store


def rows_of(log):
    return list(zip(log.users.decode(log.user), log.items.decode(log.item), log.time.tolist(), strict=True))


def served(number, asker, items, side="user"):
    return ServedList(f"list{number}", number, side, asker, "", "main", "abc", items)


def test_events_come_back_as_they_arrived(store, location):
    widest = "".join(chr(0x10000 + random.Random(code).randrange(50_000)) for code in range(512))
    events = [LiveEvent("007", "7", 30, "x"), LiveEvent("1e3?%s", "Zoë'", -10), LiveEvent(widest, widest, 2**62, "y")]
    assert len(store.log()) == 0
    assert [each is not None for each in store.append([events[0], *events])] == [True, False, True, True]
    with open_store(location, create=False) as again:
        assert rows_of(again.log()) == [event[:3] for event in events]
        assert again.log().event_keys.tolist() == [event_key("x"), 0, event_key("y")]


def test_a_missing_store_is_not_made_for_a_reader(location):
    with pytest.raises(EnsueError, match="There is no live store"):
        open_store(location, create=False)


def test_types_and_values_are_read_as_each_model_can(store):
    kinds = [("view", 2.5), (None, None), ("wish", 1.0)]
    store.append([LiveEvent("a", "b", 1, None, name, value, "list1") for name, value in kinds])
    log = store.log(SHOP)
    assert (log.fields["type"].tolist(), log.skipped) == ([0, 1], {"the unknown type 'wish'": 1})
    np.testing.assert_array_equal(log.fields["value"], [2.5, np.nan])
    assert (len(store.log()), store.log().fields) == (3, {})
    assert [event[4:] for event in store.events()] == [(*kind, "list1") for kind in kinds]


def test_a_tail_is_led_by_the_events_that_it_repeats(store):
    store.append([LiveEvent("a", "b", 1), LiveEvent("a", "c", 1)])
    cursor = store.head()
    assert len(store.since(cursor).log) == 0
    store.append([LiveEvent("d", "e", 2), LiveEvent("a", "b", 1)])
    tail = store.since(cursor)
    assert (rows_of(tail.log), tail.is_new.tolist()) == ([("a", "b", 1), ("d", "e", 2), ("a", "b", 1)], [0, 1, 1])


def test_a_reader_beside_writers_skips_nothing(store, location):
    def write(seed):
        with open_store(location) as own:
            for batch, size in enumerate(random.Random(seed).choices([1, 2, 150], k=12)):
                own.append([LiveEvent(f"{seed}-{batch}-{row}", "x", 1) for row in range(size)])

    cursor, followed, done = store.start(), [], False
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, seed) for seed in range(4)]
        while not done:
            done = all(writer.done() for writer in writers)
            tail = store.since(cursor)
            cursor, followed = tail.cursor, followed + rows_of(tail.log)
    assert not any(writer.exception() for writer in writers)
    assert followed == rows_of(store.log())


def test_catalogue_changes_add_up_and_a_mark_skips_those_held(store):
    store.change("item", [{"item": "a", "price": 1, "tags": ["x"]}, {"item": "b", "price": 2}])
    store.change("item", [{"item": "a", "price": None}])
    first = store.changes()
    assert first.rows == {"item": [{"item": "a", "price": None, "tags": ["x"]}, {"item": "b", "price": 2}]}
    store.change("user", [{"user": "a", "city": "Oslo"}])
    assert store.changes(first.mark).rows == {"user": [{"user": "a", "city": "Oslo"}]}
    assert store.since(store.start(first.mark)).rows == store.changes(first.mark).rows
    assert list(store.changes("another store:2").rows) == ["item", "user"]


def test_lists_are_kept_once_until_they_expire(store):
    lists = [served(number, "a" if number % 2 else None, ["x", '"y",']) for number in range(100, 350)]
    store.append_lists([(each, store.head()) for each in [*lists, lists[0]]])
    assert list(store.lists()) == lists
    assert [store.expire_lists(300), store.expire_lists(300)] == [True, False]
    assert list(store.lists()) == lists[200:]


def test_forgetting_reaches_every_table_and_ends_each_cursor(store):
    store.append([LiveEvent("gone", "x", 1), LiveEvent("stays", "bad", 1), LiveEvent("stays", "gone", 1)])
    store.change("user", [{"user": "gone", "age": 3}, {"user": "stays", "age": 4}])
    cursor = store.head()
    lists = [served(1, "gone", ["x"]), served(2, "stays", ["bad", "gone"]), served(3, "x", ["gone", "stays"], "item")]
    assert store.append_lists([(each, cursor) for each in lists]) == 3
    store.forget(["stranger"], [], if_present=True)
    assert not store.since(cursor).stale
    store.forget(["gone"], ["bad"])
    assert rows_of(store.log()) == [("stays", "gone", 1)]
    assert store.changes().rows == {"user": [{"user": "stays", "age": 4}]}
    assert store.since(cursor).stale and store.append_lists([(lists[0], cursor)]) == 0
    assert [(each.asker, each.items) for each in store.lists()] == [("stays", ["gone"]), ("x", ["stays"])]


def test_a_copy_holds_everything_and_goes_on_from_there(store, tmp_path):
    with open_store(tmp_path / "source.db") as source:
        source.append([LiveEvent(f"u{n}", "x", n, f"e{n}", "buy", 1.5, "list1") for n in range(250)])
        source.change("item", [{"item": "x", "price": 1}, {"item": "gone"}])
        source.append_lists([(served(1, "u1", ["x"]), source.head())])
        mark = source.changes().mark
        source.forget([], ["gone"])
        assert store.copy_from(source) == {"events": 250, "changes": 1, "lists": 1}
        assert (list(store.events()), list(store.lists())) == (list(source.events()), list(source.lists()))
        with pytest.raises(EnsueError, match="empty one"):
            store.copy_from(source)
    assert store.append([LiveEvent("u1", "x", 1, "e1"), LiveEvent("new", "x", 1)])[0] is None
    store.change("item", [{"item": "y"}])
    assert (len(store.log()), store.changes(mark).rows) == (251, {"item": [{"item": "y"}]})


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:se@cret@127.0.0.1/db",
        "postgresql://me:se/cret@127.0.0.1/db",
        "postgresql://me:secret/db",
        "postgresql://me:se%cret@127.0.0.1/db",
        "postgresql://127.0.0.1?password=se@cret",
        "postgresql://127.0.0.1/db?password=se&cret",
        "postgresql+psycopg://me:secret@127.0.0.1/db",
        "mysql://me:secret@127.0.0.1/db",
        "host=127.0.0.1 password=secret",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(EnsueError, match="Percent-encode") as refusal:
        open_store(url)
    assert "cret" not in str(refusal.value)


def test_a_name_has_no_password():
    assert store_name("postgres://me:secret@[::1]:5432/shop?password=secret") == "postgresql://me@[::1]:5432/shop"


def test_a_wrong_password_is_not_repeated(postgres):
    with pytest.raises(EnsueError, match="password authentication failed") as refusal:
        open_store(postgres.url().replace(postgres.password, "secret"))
    assert "secret" not in str(refusal.value)
