import pandas as pd
import pytest

from ensue import EnsueError, Recommender
from ensue.data.clock import to_iso
from ensue.storage.live import default_store
from ensue.storage.model_file import load
from ensue.workflows import update as updating
from tests.commands import HEADER, ensue, fitted_file, frame, lists, refused, write_csv
from tests.update.support import LATER, ROWS, added, later_log, stored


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


def test_an_id_makes_a_copy_only_of_the_same_event(tmp_path):
    header = (*HEADER, "ticket")
    log = write_csv(tmp_path / "log.csv", [(*row, f"e{number}") for number, row in enumerate(ROWS)], header)
    model = fitted_file(log, "--event-id-col", "ticket", model="popular")
    rows = [(*ROWS[5], "e5"), (*ROWS[6], ""), (*ROWS[7], "other"), ("u1", "i1", LATER, "e5")]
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
        (["--forget", "u1", "--keep", -1], "--keep"),
        (["--forget", "u1", "--max-drop", 20], "--max-drop"),
        (["--store", "postgresql://me:secret"], "Percent-encode"),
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


def test_ids_that_start_again_lose_nothing(tmp_path):
    header = (*HEADER, "event_id")
    log = write_csv(tmp_path / "log.csv", [(*row, number) for number, row in enumerate(ROWS)], header)
    model, later = fitted_file(log, model="popular"), write_csv(tmp_path / "new.csv", [("u1", "i1", LATER, 0)], header)
    assert [added(model, log), added(model, later), added(model, later)] == [0, 1, 0]


def test_the_order_of_day_and_month_is_remembered(tmp_path):
    rows = [(user, item, f"{1 + number % 28}/05/2024") for number, (user, item, _) in enumerate(ROWS)]
    model = fitted_file(write_csv(tmp_path / "log.csv", rows), model="popular")
    assert added(model, write_csv(tmp_path / "new.csv", [("u1", "i1", "01/06/2024")])) == 1
    assert to_iso(load(model).dataset.events.time[-1]).startswith("2024-06-01")


def test_every_update_says_how_many_ids_were_new(own, tmp_path):
    new = write_csv(tmp_path / "new.csv", [("ann", "i1", LATER), ("bob", "saw", LATER), ("u1", "saw", LATER)])
    assert "New ids: 2 users and 1 items." in ensue("update", own, new).err
    assert "New ids: 0 users and 0 items." in ensue("update", own, new).err


def test_whole_numbers_that_pandas_wrote_as_floats_are_the_same_users(tmp_path):
    rows = [(int(user[1:]), item, time) for user, item, time in ROWS]
    model = fitted_file(write_csv(tmp_path / "day1.csv", rows[:300]), model="popular")
    frame([(None, "i1", LATER), *rows[300:]]).to_csv("day2.csv", index=False)
    assert (added(model, "day2.csv"), len(load(model).dataset.users)) == (180, 40)


@pytest.mark.parametrize("shift", [0, 10**7], ids=["the same events", "later events"])
def test_ids_that_lost_their_leading_zeros_are_refused(tmp_path, shift):
    log = write_csv(tmp_path / "zeros.csv", [(user, f"070{item[1:]}", time) for user, item, time in ROWS])
    table = pd.read_csv(log)
    with pytest.raises(EnsueError, match=r"30 items .* \(leading zeros\), such as '70\d+' for '070\d+'"):
        Recommender("popular").fit(log).update(table.assign(time=table["time"] + shift))


def test_lookalikes_that_may_be_new_ids_get_a_note(own, tmp_path):
    new = write_csv(tmp_path / "new.csv", [(f"U{number}", "i1", LATER) for number in range(5)])
    assert "5 users of the log differ from the model's only in spelling (letter case)" in ensue("update", own, new).err
    upper = write_csv(tmp_path / "upper.csv", [(user, item.upper(), time) for user, item, time in ROWS])
    assert "would count twice" in refused("update", own, upper)


def test_nanosecond_times_with_a_zone_are_known_again_from_parquet():
    table = frame(ROWS)
    table["time"] = pd.to_datetime(table["time"] * 10**9 + 123_456_789, utc=True).dt.tz_convert("Asia/Tokyo")
    table.to_parquet("log.parquet")
    Recommender("popular").fit(table).save("shop.ensue")
    assert added("shop.ensue", "log.parquet") == 0


def test_types_come_from_logs_and_stores(tmp_path):
    header = (*HEADER, "kind")
    rows = [(*row, ("buy", "cart", "view")[number % 3]) for number, row in enumerate(ROWS)]
    log = write_csv(tmp_path / "log.csv", rows, header)
    model = fitted_file(log, "--type-col", "kind", "--target", "cart", model="popular")
    assert added(model, log, write_csv(tmp_path / "new.csv", [("u1", "i1", LATER, "view")], header)) == 1
    assert "count as 'cart'" in ensue("update", model, write_csv(tmp_path / "new.csv", [("u1", "i1", LATER + 1)])).err
    assert "buy, cart, view" in refused("update", model, write_csv(log, [("u1", "i1", LATER, "like")], header))
    stored(default_store(model), ("u1", "i1", LATER + 2, None, "buy"), ("u1", "i1", LATER + 3, None, "like"))
    assert "Skipped 1 events of the live store with the unknown type 'like'" in ensue("update", model).err
    assert load(model).dataset.events.fields["type"][-3:].tolist() == [2, 1, 0]


def test_the_report_of_the_fit_is_not_passed_off_as_current(own):
    assert "updated" not in Recommender.load(own).report
    assert "those of its fit" in ensue("update", own, later_log()).err
    report = Recommender.load(own).update(later_log(steps=[4])).report
    assert (report["updated"]["updates"], report["updated"]["events"]) == (2, 160)


def test_models_may_fit_their_choices_on_the_new_events(own, monkeypatch):
    splits = []
    monkeypatch.setattr(updating, "fine_tune_all", lambda *_, fresh, new_share: splits.append(fresh))
    ensue("update", own, later_log())
    assert splits[0].counts == [480, 120, 0] and splits[0].events.time[splits[0].phase == 1].min() > LATER * 10**9
