"""Faults that users of other recommenders have met, each as a small input with its right result."""

import csv
import io
import random
import shlex
import shutil

import pytest

from ensue import EnsueError, Recommender
from tests.commands import HEADER, chain, ensue, fitted_file, frame, lists, refused, write_csv

T = 1_700_000_000
IDS = ["007", "07", "7", "NA", "null", "9007199254740993", "9007199254740992", "Zoë", "a,b"]


def test_shuffled_rows_give_the_same_split_metrics_and_lists(tmp_path):
    rows, seen = chain(users=20), []
    for each in (rows, random.Random(0).sample(rows, len(rows))):
        log = write_csv(tmp_path / "log.csv", each)
        report = ensue("fit", log, "--model", "sasrec", "--set", "epochs=1", "--json").json
        seen.append((report["protocol"], report["results"][0]["metrics"], lists("model.ensue", "--all").out))
    assert seen[0] == seen[1]


def test_ids_come_back_as_written(tmp_path):
    rows = [(text, text, T + number) for number, text in enumerate(IDS)]
    model = fitted_file(write_csv(tmp_path / "log.csv", rows), "--repeats", "allow", model="popular")
    pairs = [(user, item) for user in IDS for item in IDS]
    assert [(row["user"], row["item"]) for row in lists(model, "--all").rows] == pairs
    assert [(row["user"], row["item"]) for row in ensue("recommend", model, "--all", "--format", "json").json] == pairs
    assert lists(model, "--user", "a,b", "--only", '07,"a,b"').column("item") == ["07", "a,b"]
    for shop in (Recommender.load(model), Recommender("popular").fit(frame(rows), repeats="allow")):
        table = shop.recommend(IDS, k=len(IDS))
        assert list(zip(table["user"], table["item"], strict=True)) == pairs


def test_short_lists_have_no_filler(model):
    had = {item for user, item, _ in chain() if user == "u1"}
    open_items = sorted({item for _, item, _ in chain()} - had)[:3]
    short = lists(model, "--user", "u1", "--only", ",".join([*had, *open_items, "unheard of"]))
    assert (sorted(short.column("item")), short.column("rank")) == (open_items, ["1", "2", "3"])
    empty = lists(model, "--user", "u1", "--only", open_items[0], "--exclude", open_items[0])
    assert empty.out == "query,user,item,rank,score\n"
    assert "Nothing is left" in empty.err
    with pytest.warns(UserWarning, match="Nothing is left"):
        assert len(Recommender.load(model).recommend("u1", only=[])) == 0


def test_a_model_file_needs_nothing_else(tmp_path):
    (tmp_path / "old").mkdir()
    model = fitted_file(write_csv(tmp_path / "old" / "log.csv", chain()))
    before = lists(model, "--all").out
    shutil.copy(model, tmp_path / "alone")
    shutil.rmtree(tmp_path / "old")
    assert lists("alone", "--all").out == before


def test_an_unknown_user_does_not_fail_a_batch(model):
    batch = lists(model, "--user", "u2", "--user", "nobody", "--user", "u1", "-k", 2)
    assert batch.column("user") == ["u2", "u2", "nobody", "nobody", "u1", "u1"]
    assert batch.column("query") == ["0", "0", "1", "1", "2", "2"]
    assert batch.column("item")[2:4] == lists(model, "--history", "", "-k", 2).column("item")
    assert "'nobody' is unknown" in batch.err
    with pytest.warns(UserWarning, match="'nobody' is unknown") as caught:
        table = Recommender.load(model).recommend(["u2", "nobody", "u1"], k=2)
    assert (list(table["item"]), caught[0].filename) == (batch.column("item"), __file__)


def test_blank_rows_are_counted_and_an_unreadable_time_is_refused(tmp_path):
    rows = [("a", "x", T), ("", "x", T), ("a", "", T), ("a", "y", ""), ("b", "y", T + 1)]
    log = write_csv(tmp_path / "log.csv", rows)
    assert ensue("inspect", log, "--json").json["skipped"] == 3
    assert "1 blank item, 1 blank time, 1 blank user" in ensue("fit", log, "--model", "popular").err
    message = refused("fit", write_csv(log, [*rows, ("c", "x", "yesterday")]))
    assert "row 6" in message and "yesterday" in message


@pytest.mark.parametrize("split", ["time", "last", "ratio"])
def test_a_tiny_log_fits_without_an_estimate(tmp_path, split):
    log = write_csv(tmp_path / "log.csv", [("a", "x", T), ("b", "x", T + 1), ("b", "y", T + 2), ("c", "z", T + 3)])
    output = ensue("fit", log, "--split", split, "--set", "epochs=1", "--json")
    assert output.json["results"] == []
    assert "no estimate" in output.err
    assert sorted(lists("model.ensue", "--user", "a").column("item")) == ["y", "z"]
    assert "no test events" in refused("compare", log, "--split", split)


@pytest.mark.parametrize("content", ["", "user,item,time\n"])
def test_a_log_without_events_is_refused(tmp_path, content):
    (log := tmp_path / "log.csv").write_text(content)
    assert "log.csv" in refused("fit", log)
    with pytest.raises(EnsueError, match=r"log\.csv"):
        Recommender().fit(log)


@pytest.mark.parametrize(("repeats", "hits", "misses", "offered"), [("allow", 1, 0, ["a", "b"]), ("exclude", 0, 1, [])])
def test_repeats_are_events(tmp_path, repeats, hits, misses, offered):
    log = write_csv(tmp_path / "log.csv", [("u", item, T + number) for number, item in enumerate("abaa")])
    command = "fit", log, "--model", "popular", "--split", "last", "--repeats", repeats
    report = ensue(*command, "--json").json
    assert sum(report["protocol"]["counts"].values()) == 4
    assert (report["results"][0]["metrics"]["hr@10"], report["results"][0]["unreachable"]) == (hits, misses)
    assert f"{misses} could not be offered" in ensue(*command).out
    assert lists("model.ensue", "--user", "u").column("item") == offered


def test_misspellings_get_an_offer(log):
    assert "Did you mean 'dropout'" in refused("fit", log, "--model", "sasrec", "--set", "dropuot=0.3")
    assert ensue("fit", log, "--model", "SASrec", "--set", "epochs=1", "--json").json["results"][0]["model"] == "sasrec"
    assert "user, item, time" in refused("fit", log, "--user-col", "custmer")
    with pytest.raises(EnsueError, match="Did you mean 'dropout'"):
        Recommender("SASrec", {"dropuot": 0.3})
    with pytest.raises(EnsueError, match="user, item, time"):
        Recommender().fit(log, user="custmer")


def test_ids_and_titles_stay_text(tmp_path):
    items = {"=1+1": "=2+2", "<b>x</b>": "[bold]y[/bold]", "z": "\x1b[2Jz"}
    rows = [("$(who) am i", item, T + number, title) for number, (item, title) in enumerate(items.items())]
    log = write_csv(tmp_path / "log.csv", rows, (*HEADER, "name"))
    hint = ensue("fit", log, "--model", "popular", "--title-col", "name").err.splitlines()[-1].partition("Next: ")[2]
    assert shlex.split(hint) == ["ensue", "recommend", "model.ensue", "--user", "$(who) am i"]
    shown = ensue("recommend", "model.ensue", "--user", "new").out
    assert all(text in shown for text in ("=1+1", "<b>x</b>", "[bold]y[/bold]", r"\x1b[2Jz"))
    header, first, *_ = csv.reader(io.StringIO(lists("model.ensue", "--user", "new").out))
    assert (header[-1], first[2], first[-1]) == ("title", "'=1+1", "'=2+2")
