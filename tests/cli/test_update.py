import shutil

import pytest

from ensue.core.clock import SECOND, to_iso
from ensue.storage.live import LiveEvent, default_store, open_store
from ensue.storage.model_file import load
from tests.commands import HEADER, chain, ensue, fitted_file, lists, refused, write_csv

ROWS = chain()
LATER = ROWS[-1][2] + 60


@pytest.fixture
def own(model, tmp_path):
    return shutil.copy(model, tmp_path / "own.ensue")


def added(model, *words):
    before = len(load(model).corpus.events)
    ensue("update", model, *words)
    return len(load(model).corpus.events) - before


def stored(path, *events):
    with open_store(path) as store:
        store.append([LiveEvent(user, item, time * SECOND, *rest) for user, item, time, *rest in events])
    return path


def test_new_ids_are_learned_and_a_second_time_adds_nothing(own, log, tmp_path):
    rows = [(f"new{n}", item, LATER + step) for n in range(5) for step, item in enumerate(("hammer", "nail"))]
    new = write_csv(tmp_path / "new.csv", rows)
    assert added(own, new) == 10
    assert lists(own, "--history", "hammer", "-k", 1).column("item") == ["nail"]
    assert "unknown" not in lists(own, "--user", "new1").err
    content = lists(own, "--all").out
    assert "Added 0 events from the log; 490 were recorded already" in ensue("update", own, new, log).err
    assert lists(own, "--all").out == content


def test_an_event_is_its_occurrence(own, tmp_path):
    event = "u1", "i1", LATER
    assert [added(own, write_csv(tmp_path / "new.csv", [event] * count)) for count in (2, 2, 3, 1)] == [2, 0, 1, 0]


def test_an_event_is_its_id(tmp_path):
    header = (*HEADER, "ticket")
    log = write_csv(tmp_path / "log.csv", [(*row, f"e{number}") for number, row in enumerate(ROWS)], header)
    model = fitted_file(log, "--event-id-col", "ticket", model="popular")
    rows = [("u1", "i1", LATER, "e5"), (*ROWS[5], "new"), ("u2", "i2", LATER, "new"), ("u3", "i3", LATER, "")]
    assert [added(model, write_csv(tmp_path / "new.csv", rows, header)) for _ in range(2)] == [2, 0]


def test_a_log_without_a_clock_grows_at_its_end(tmp_path):
    pairs, log = [row[:2] for row in ROWS], tmp_path / "log.csv"
    model = fitted_file(write_csv(log, pairs[:400], HEADER[:2]), "--time-col", "none", "--repeats", "exclude")
    assert added(model, write_csv(log, pairs, HEADER[:2])) == 80
    assert [added(model, write_csv(log, [("new", "i9"), ("new", "i4")], HEADER[:2])) for _ in range(2)] == [2, 0]
    assert lists(model, "--user", "new", "-k", 1).column("item") == ["i5"]
    assert "--time-col none" in refused("update", model, write_csv(log, ROWS), "--time-col", "time")


def test_events_come_from_a_live_store(own, tmp_path):
    events = [("new", "i4", LATER), ("new", "i4", LATER), ("new", "i5", LATER + 1, "e1")]
    other = stored(tmp_path / "live.db", *events[:2])
    assert [added(own, other), added(own, "--store", other)] == [2, 0]
    beside = stored(default_store(own), *events)
    assert f"Added 1 events from the live store {beside}" in ensue("update", own).err
    assert lists(own, "--user", "new", "-k", 1).column("item") == ["i6"]


def test_forgetting_reaches_the_file_and_the_store(own, tmp_path):
    store = stored(default_store(own), ("Private Person", "i1", LATER), ("u1", "Withdrawn", LATER), ("u2", "i1", LATER))
    assert added(own) == 3
    assert added(own, "--forget", "Private Person", "--forget", "u3", "--forget-item", "Withdrawn") == -14
    assert not any(text in path.read_bytes() for path in tmp_path.iterdir() for text in (b"Private", b"Withdrawn"))
    assert added(own, "--store", store) == 0
    assert lists(own, "--user", "u3").column("item") == lists(own, "--history", "").column("item")
    assert len(set(lists(own, "--all").column("user"))) == 39
    assert len(lists(own, "--user", "u3", "-k", 99).rows) == 30
    assert "Erased 0 of 1" in ensue("update", own, "--forget", "u3").err


def test_titles_alone_and_another_output(own, tmp_path):
    content = own.read_bytes()
    ensue("update", own, "--items", write_csv(tmp_path / "items.csv", [("i5", "Five")], ("id", "name")), "--out", "new")
    assert lists("new", "--history", "i4", "-k", 1).column("title") == ["Five"]
    assert own.read_bytes() == content


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "nothing to update"),
        (["--store", "missing.db"], "no live store"),
        (["missing.csv"], "missing.csv"),
        (["--forget", "u1", "--epochs", 0], "--epochs"),
        ([f"--forget=u{number}" for number in range(40)], "every event"),
    ],
)
def test_a_refusal_leaves_the_file_whole(own, model, flags, words):
    assert words in refused("update", own, *flags)
    assert own.read_bytes() == model.read_bytes()


def test_an_event_id_that_rows_share_is_no_identity(tmp_path):
    header = (*HEADER, "event_id")
    log = write_csv(tmp_path / "log.csv", [(*row, number // 2) for number, row in enumerate(ROWS)], header)
    model = fitted_file(log, model="popular")
    later = write_csv(tmp_path / "new.csv", [(*ROWS[0], 0), ("u1", "i1", LATER, 7), ("u1", "i2", LATER, 8)], header)
    assert [added(model, later) for _ in range(2)] == [2, 0]


def test_ids_that_start_again_are_pointed_out(tmp_path):
    header = (*HEADER, "event_id")
    log = write_csv(tmp_path / "log.csv", [(*row, number) for number, row in enumerate(ROWS)], header)
    model, later = fitted_file(log, model="popular"), write_csv(tmp_path / "new.csv", [("u1", "i1", LATER, 0)], header)
    assert "--event-id-col none" not in ensue("update", model, log).err
    assert "--event-id-col none" in ensue("update", model, later).err
    assert added(model, later, "--event-id-col", "none") == 1


def test_the_order_of_day_and_month_is_remembered(tmp_path):
    rows = [(user, item, f"{1 + number % 28}/05/2024") for number, (user, item, _) in enumerate(ROWS)]
    model = fitted_file(write_csv(tmp_path / "log.csv", rows), model="popular")
    assert added(model, write_csv(tmp_path / "new.csv", [("u1", "i1", "01/06/2024")])) == 1
    assert to_iso(load(model).corpus.events.time[-1]).startswith("2024-06-01")


def test_a_trial_copy_does_not_erase_from_the_store_unasked(own, tmp_path):
    store, words = stored(default_store(own), ("gone", "i1", LATER)), ("--forget", "gone", "--out", tmp_path / "trial")
    assert "--store" in refused("update", own, *words)
    assert b"gone" in store.read_bytes()
    ensue("update", own, *words, "--store", store)
    assert b"gone" not in store.read_bytes()
