"""`ensue split` and `compare --lists`."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import ensue as package
from tests.commands import HEADER, chain, ensue, frame, refused, write_csv
from tests.pages import ROOT

ROWS = chain()
CUT_OFF = [f"{name}@10" for name in ("ndcg", "hr", "precision", "recall", "mrr", "coverage")]


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_csv(tmp_path / "log.csv", ROWS)


def results(log, lists, *words):
    report = ensue("compare", log, "--models", "popular", "--lists", f"own={lists}", "--json", *words).json
    return {result["model"]: result for result in report["results"]}


def test_the_files_hold_the_log(log):
    rows = [(f"0{user}", f'{item},"', time, ("view", "buy")[time % 2], time % 3 or "") for user, item, time in ROWS]
    typed = "--type-col", "type", "--value-col", "value", "--target", "buy"
    write_csv(log, rows, (*HEADER, "type", "value"))
    protocol = ensue("split", log, "--out", "parts", *typed, "--json").json["protocol"]
    names = [f"parts/{name}.csv" for name in protocol["counts"]]
    assert [len(pd.read_csv(name)) for name in names] == list(protocol["counts"].values())
    assert pd.read_csv(names[2])["is_target"].sum() == len(pd.read_csv("parts/queries.csv"))
    assert ensue("split", *names, "--out", "again", *typed, "--json").json["protocol"] == protocol


def test_queries_that_cannot_see_their_own_instant_are_counted(log):
    user, _, time = ROWS[-1]
    write_csv(log, [*ROWS, (user, "i1", time), (user, "i2", time)])
    assert "at the same instant: 2." in ensue("split", log, "--out", "parts").err
    assert "same instant" not in ensue("split", log, "--out", "parts", "--ties", "together").err


def test_only_an_earlier_split_is_replaced(log):
    for _ in range(2):
        ensue("split", log, "--out", "parts")
    assert "is an input" in refused("split", "parts/train.csv", "--out", "parts")
    Path("test.csv").write_text("mine")
    assert "is there already" in refused("split", log, "--out", ".")
    assert "Cannot make the folder" in refused("split", log, "--out", "test.csv")
    assert Path("test.csv").read_text() == "mine" and not Path("train.csv").exists()


@pytest.mark.parametrize(
    ("split", "sample"), [("last", []), ("ratio", []), ("time", []), ("time", ["--max-targets", 9])]
)
def test_our_own_lists_get_the_same_metrics(log, split, sample):
    flags = "--split", split, "--repeats", "exclude"
    ensue("split", log, "--out", "parts", *flags)
    known = [log] if split == "time" else ["parts/train.csv", "parts/validation.csv"]
    ensue("fit", *known, "--model", "popular", "--split", "none", *flags[2:])
    ensue("recommend", "model.ensue", "--queries", "parts/queries.csv", "-k", 30, "--out", "lists.parquet")
    found = results(log, "lists.parquet", *flags, *sample)
    assert found["own"]["metrics"]["hr@10"] > 0
    for key in ("targets", "unreachable", "sampled_from"):
        assert found["own"][key] == found["popular"][key]
    for name in CUT_OFF:
        assert found["own"]["metrics"][name] == pytest.approx(found["popular"]["metrics"][name])


def test_flaws_are_counted_and_what_is_missing_is_a_miss():
    rows = [(user, item, 1_700_000_000 + time) for user in "abcd" for time, item in enumerate(user + "yz")]
    rows += [("e", item, 1_600_000_000) for item in "yz"]
    lists = [("a", "z"), ("b", "nothing"), ("b", "a"), ("b", "a"), ("b", "z"), ("c", "a"), ("stranger", "z")]
    table = package.compare(frame(rows), ["popular"], split="last", lists={"mine": frame(lists, HEADER[:2])})
    mine = table.set_index("model").loc["mine"]
    assert (mine["hr@10"], mine["mrr@10"], mine["unreachable"]) == (2 / 4, (1 + 1 / 4) / 4, 0)
    for flaw in ("list is missing", "an unknown item", "Duplicates", "for no request"):
        assert re.search(f"{flaw}[^.]*: 1\\.", mine["caveats"])


def test_a_list_gains_nothing_by_what_no_model_may_offer():
    rows = [("a", item, 1_700_000_000 + time) for time, item in enumerate("xyx")]
    lists = {"mine": frame([("a", "x")], HEADER[:2])}
    table = package.compare(frame(rows), ["popular"], split="last", repeats="exclude", lists=lists)
    assert (table["hr@10"].tolist(), table["unreachable"].tolist()) == ([0, 0], [1, 1])


def test_one_list_for_many_requests_is_a_caveat(log):
    lists = write_csv(Path("lists.csv"), [(f"u{user}", "i1") for user in range(40)], HEADER[:2])
    assert "One list serves all" in results(log, lists)["own"]["caveats"][0]["message"]


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("who,what\nu1,i1\n", [], "need the columns"),
        ("user,item\n", [], "lists.csv"),
        ("user,item\nnobody,i1\n", [], "No list of own"),
        ("user,item,rank\nu1,i1,1\nu1,i2,second\n", [], "row 2: the rank 'second' is not a plain number"),
        ("user,item,rank\nu1,,1\n", [], "the item is blank"),
        ("query,user,item\n0,u1,i1\n1,u1,i1\n2,u1,i1\n", ["--split", "last"], "not those of this split"),
        ("user,item\nu1,i1\n", ["--negatives", 5], "--negatives"),
        ("user,item\nu1,i1\n", ["--lists", "popular=lists.csv"], "another name"),
        ("user,item\nu1,i1\n", ["--report", "lists.csv"], "is an input"),
    ],
)
def test_bad_lists_are_refused(log, text, flags, words):
    Path("lists.csv").write_text(text)
    assert words in refused("compare", log, "--models", "popular", "--lists", "own=lists.csv", *flags)


def test_the_recipe_puts_als_beside_ensue(log):
    write_csv(log, chain(users=300, items=200, length=20))
    ensue("split", log, "--split", "last", "--out", "parts")
    subprocess.run([sys.executable, ROOT / "docs/examples/als.py"], check=True)
    found = results(log, "als.csv", "--split", "last")
    assert found["own"]["metrics"]["hr@10"] > 3 * found["popular"]["metrics"]["hr@10"]
    assert found["own"]["caveats"] == []
