"""What `fit` and `inspect` say about a log, and stray times."""

import numpy as np
import pytest

from ensue.data.clock import DAY, HOUR, SECOND
from ensue.diagnostics.stray_times import find_strays, is_impossible
from tests.commands import ensue, fitted_file, lists, refused, write_csv
from tests.io.reading_support import T, artifact

START, YEAR = T * SECOND, 365 * DAY
FUTURE = START + 80 * YEAR
MONTH = START + np.arange(720) * HOUR
ROWS = [(f"u{n % 20}", f"i{n * 7 % 30 if n < 200 else n % 3}", T + n * 7200) for n in range(240)]


def strays(times, known=None):
    found = find_strays(np.array(times), known)
    return int(found.certain.sum()), int(found.doubtful.sum())


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ([], (0, 0)),
        ([FUTURE], (1, 0)),
        ([0, -SECOND, FUTURE, FUTURE + YEAR], (4, 0)),
        ([0] * 30, (30, 0)),
        ([0] * 300, (0, 300)),
        ([START + YEAR], (1, 0)),
        ([START - 10 * YEAR], (1, 0)),
        ([START + 90 * DAY], (0, 0)),
        (MONTH[:10] + YEAR, (0, 10)),
        (MONTH[:200] + YEAR, (0, 0)),
        (MONTH[:200] - 20 * YEAR, (0, 0)),
    ],
)
def test_only_a_few_far_rows_are_stray(extra, expected):
    assert strays([*MONTH, *extra]) == expected


def test_a_future_row_is_stray_however_long_the_log():
    assert strays([*(START - np.arange(1400) * 30 * DAY), FUTURE]) == (1, 0)


def test_a_later_log_is_judged_among_the_models_events():
    assert strays([MONTH[-1] + HOUR, FUTURE], MONTH) == (1, 0)
    assert strays([MONTH[-1] + HOUR, MONTH[-1] + DAY, START + YEAR], MONTH) == (1, 0)
    assert strays([START + YEAR], MONTH) == (0, 0)  # after a pause
    assert strays([time // 1000 for time in MONTH], MONTH) == (len(MONTH), 0)  # seconds, read as milliseconds


def test_a_lone_event_is_impossible_in_1970_or_the_future():
    moments = (T * 1_000_000, FUTURE, START + YEAR, START - YEAR)
    assert [is_impossible(moment, MONTH[0], MONTH[-1]) for moment in moments] == [True, True, False, False]
    assert not is_impossible(5 * SECOND, 10 * SECOND, 99 * SECOND)


def test_stray_times_move_no_list(tmp_path):
    clean = fitted_file(write_csv(tmp_path / "clean.csv", ROWS), model="trending", name="clean.ensue")
    log = write_csv(tmp_path / "log.csv", [("u1", "odd", 0), *ROWS, ("u3", "i9", FUTURE // SECOND)])
    fit = ensue("fit", log, "--model", "trending", "--out", tmp_path / "model.ensue")
    assert "far from all the others: 2" in fit.err and "--keep-stray-times" in fit.err
    assert "user = user (first 'u0'), item = item (first 'i0'), time = time (first 2024-03-05T10:00:00Z)" in fit.err
    assert lists(tmp_path / "model.ensue", "--all").out == lists(clean, "--all").out
    assert ensue("inspect", log, "--keep-stray-times", "--json").json["events"] == 242

    later = [("u1", "i2", T + 240 * 7200), ("u2", "i9", FUTURE // SECOND)]
    assert "far from all the others: 1" in ensue("evaluate", clean, write_csv(tmp_path / "later.csv", later)).err
    assert "far from all the others: 1" in ensue("update", clean, tmp_path / "later.csv").err
    assert "Every time in this log" in refused("update", clean, write_csv(tmp_path / "later.csv", later[1:]))


FEW_USERS = "Most rows have no user. If a column of visitors or sessions is filled, name it with --visitor-col."


def notes(folder, rows, *words, header=("user", "item", "time")):
    return " ".join(ensue("inspect", write_csv(folder / "log.csv", rows, header), "--json", *words).json["notes"])


def test_a_clean_log_gets_no_note(tmp_path):
    assert notes(tmp_path, ROWS) == ""


@pytest.mark.parametrize(("marker", "count", "left"), [("NA", 3, ""), ("guest", 180, FEW_USERS)])
def test_an_id_that_stands_for_a_blank_is_noted(tmp_path, marker, count, left):
    rows = [(marker, *row[1:]) for row in ROWS[:count]] + ROWS[count:]
    note = notes(tmp_path, rows)
    assert f"in {count} of 240 rows" in note and f"--null {marker}" in note and "sessions" in note
    assert notes(tmp_path, rows, "--null", marker) == left


def test_ids_that_differ_only_in_spelling_are_noted(tmp_path):
    note = notes(tmp_path, [*ROWS, ("U1", "7.0", T), ("u1", "007", T), ("u1", "08", T)])
    assert "only in spelling: 1, such as 'U1' and 'u1'" in note and "1, such as '7.0' and '007'" in note


def test_types_and_ratings_are_suggested_and_then_shown(tmp_path):
    rows = [(*row, "add to cart" if n % 4 else "Buy", 1 + n % 5) for n, row in enumerate(ROWS)]
    header = ("user", "item", "time", "Event Type", "stars")
    note = notes(tmp_path, rows, header=header)
    assert "--type-col 'Event Type' --target Buy" in note and "--value-col stars --min-value 4" in note
    assert notes(tmp_path, rows, "--type-col", "none", "--value-col", "none", header=header) == ""
    shown = ensue("inspect", tmp_path / "log.csv", "--type-col", "4", "--value-col", "stars")
    assert "180 add to cart, 60 Buy" in shown.out and "1 to 5, median 3, 0 blank" in shown.out and shown.err == ""


def test_inspect_shows_how_a_catalogue_was_read(tmp_path):
    items = artifact(tmp_path, "sku,title,price\ni0,Green tea,4.5\ni1,Black tea,\nnew,Oolong tea,9\n", "items.csv")
    words = ("inspect", write_csv(tmp_path / "log.csv", ROWS), "--items", items)
    catalogue = ensue(*words, "--json").json["catalogues"]["item"]
    assert (catalogue["rows"], catalogue["matched"], catalogue["key"]) == (3, 2, "sku")
    assert catalogue["columns"]["price"] == {"kind": "number", "filled": 2, "used_as": []}
    assert "2 of the log's 30 items have a row" in ensue(*words).out


def test_a_later_log_is_read_with_the_fits_markers_and_encoding(tmp_path):
    model = fitted_file(write_csv(tmp_path / "log.csv", ROWS), "--null", "NA", "--null", "-", "--encoding", "latin-1")
    later = artifact(tmp_path, f"user,item,time\nNA,i1,{T}\n-,i1,{T}\nJosé,i1,{T}\n".encode("latin-1"), "later.csv")
    said = ensue("update", model, later).err
    assert "2 blank user" in said and "(first 'José')" in said and "was read as" not in said


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a;4,00638E+12;1709632800\nb;7;1709632801", "Items written like '4,00638E+12': 1"),
        ("a;x;1.70963E+12\nb;y;1.70964E+12", "are written like 1.70963E+12"),
        ("a;x;1709632800\n;y;1709632801\n;z;1709632802", "Most rows have no user"),
    ],
)
def test_what_an_export_has_lost_is_noted(tmp_path, rows, words):
    (tmp_path / "log.csv").write_text(f"user;item;time\n{rows}\n")
    assert words in ensue("inspect", tmp_path / "log.csv").err


def test_a_list_of_items_in_one_event_gets_its_remedy(tmp_path):
    (tmp_path / "log.json").write_text('{"user": "a", "time": 1709632800, "items": [{"item_id": "x"}]}\n')
    assert "lists in 'items', export a row for each entry" in ensue("inspect", tmp_path / "log.json", status=1).err
