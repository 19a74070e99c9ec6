"""A list without a time offers what is available now, whenever the log ended."""

import pytest

from ensue import Recommender
from tests.commands import chain, ensue, fitted_file, lists, write_csv
from tests.server.support import listed, serving

AFTER_THE_LOG, BEFORE_THAT = "2025-01-01", "2024-12-01"
HEADER = ("item", "brand", "available_from", "available_until")
ROWS = [("i1", "a", "", AFTER_THE_LOG), ("i2", "a", AFTER_THE_LOG, ""), ("i3", "a", "2150-01-01", "")]
DATED = {"i1", "i2", "i3"}


def shop(folder, rows):
    items = write_csv(folder / "items.csv", rows, HEADER)
    return fitted_file(write_csv(folder / "log.csv", chain()), "--items", items, "--repeats", "allow")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("clock"), ROWS)


@pytest.mark.parametrize("words", [("--user", "u1"), ("--all",), ("--history", "i0"), ("--basket", "i0", "--ahead")])
def test_every_command_goes_by_the_clock_unless_given_a_time(model, words):
    assert DATED & set(lists(model, *words, "-k", 99).column("item")) == {"i2"}
    assert DATED & set(lists(model, *words, "-k", 99, "--at", BEFORE_THAT).column("item")) == {"i1"}


@pytest.mark.filterwarnings("ignore:.*fewer than 99")
def test_similar_items_python_and_the_server_go_by_the_clock(model):
    assert DATED & set(ensue("similar", model, "--item", "i0", "-k", 99, "--format", "csv").column("item")) == {"i2"}
    history = [{"item": "i0", "time": BEFORE_THAT}]
    assert DATED & set(Recommender.load(model).recommend(history=history, k=99)["item"]) == {"i2"}
    with serving(model) as client:
        assert DATED & set(listed(client, user="u1", k=99)) == {"i2"}
        reply = client.post("/recommend", json={"history": history, "k": 99}).json()
        assert DATED & {entry["id"] for entry in reply["items"]} == {"i2"}
        similar = client.get("/similar", params={"item": "i0", "k": 99}).json()
        assert DATED & {entry["id"] for entry in similar["items"]} == {"i2"}


def test_the_audience_of_an_item_that_has_gone_says_so(model):
    assert "'i1' is not available now" in ensue("audience", model, "--item", "i1").err
    assert "not available" not in ensue("audience", model, "--item", "i2").err


def test_a_list_that_the_clock_leaves_empty_says_why(tmp_path):
    items = sorted({item for _, item, _ in chain()})
    output = lists(shop(tmp_path, [(item, "a", "", AFTER_THE_LOG) for item in items]), "--user", "u1")
    assert output.rows == [] and f"{len(items)} of {len(items)} items are not available now" in output.err
    assert "--at" in output.err
