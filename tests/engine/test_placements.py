from collections import Counter

import pytest

from ensue import Recommender
from ensue.callback import Callback
from ensue.engine.placements import Placements
from ensue.errors import EnsueError
from ensue.server.service import Service
from ensue.server.settings import Settings
from tests.commands import ensue, refused
from tests.engine import shop
from tests.server.support import fetched, listed, refusal, serving

ROWS = {row["item"]: row for row in shop.catalogue(64)}
PLACEMENTS = """\
# Nothing dear.
[default]
filter = "price < 12"
max_per = { category = 3 }

[default.users]
exclude = ["u1"]

[home]
k = 4
explore = 0.25
exclude = ["i1"]
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "placements.toml"
    path.write_bytes(PLACEMENTS.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


def is_within_default(items):
    caps_hold = max(Counter(ROWS[item]["category"] for item in items).values()) <= 3
    return caps_hold and all(ROWS[item]["price"] < 12 for item in items)


def test_the_command_and_python_read_the_same_file(counts_file, file):
    ask = ("recommend", counts_file, "--user", "u1", "--format", "csv", "--placements", file)
    model = Recommender.load(counts_file)
    items = ensue(*ask).column("item")
    assert len(items) == 10 and is_within_default(items)
    assert model.recommend("u1", placements=file)["item"].tolist() == items
    assert len(ensue(*ask, "--placement", "home").column("propensity")) == 4
    assert len(ensue(*ask, "--placement", "home", "-k", 10).rows) == 10
    assert len(model.recommend("u1", placements=file, placement="home")) == 4
    assert len(model.recommend("u1", 10, placements=file, placement="home")) == 10
    assert len(model.similar("i2", placements=file, placement="home")) == 4
    assert "Did you mean 'home'" in refused(*ask, "--placement", "hom")
    assert "--placements" in refused(*ask[:-2], "--placement", "home")


def test_no_caller_can_lift_the_default(counts_file, file, tmp_path):
    with serving(counts_file, store=tmp_path / "live.db", placements=Placements.read(file)) as client:
        assert fetched(client, "/health")["placements"] == ["default", "home"]
        for attempt in ({}, {"filter": "price >= 12 OR price < 12"}, {"max_per": "CATEGORY=50"}, {"explore": 1}):
            assert is_within_default(listed(client, user="u1", k=50, **attempt))
        assert is_within_default([entry["id"] for entry in fetched(client, "/similar", item="i2", k=50)["items"]])
        assert "u1" not in [entry["id"] for entry in fetched(client, "/audience", item="i2", k=50)["items"]]
        assert "filter of the placement 'default'" in fetched(client, "/recommend", user="u1", only="i0")["notes"][0]
        body = {"requests": [{"user": "u1"}, {"history": ["i3"]}], "placement": "home"}
        for reply in client.post("/recommend", json=body).json()["results"]:
            assert reply["placement"] == "home"
            assert [0 < entry["propensity"] < 1 and entry["id"] != "i1" for entry in reply["items"]] == [True] * 4
        assert "no placement 'cart'" in refusal(client.get("/recommend?user=u1&placement=cart"))


@pytest.mark.parametrize(
    ("before", "after", "line", "words"),
    [
        ('"price < 12"', '"cost < 12"', 3, "no column 'cost'"),
        ('"price < 12"', "price < 12", 3, "not valid TOML"),
        ("category = 3", "colour = 3", 4, "no column 'colour'"),
        ('exclude = ["u1"]', 'filter = "age > 3"', 7, "--users"),
        ("k = 4", "k = 0", 10, "k must be"),
        ("k = 4", "k = 2000", 10, "at most 1,000"),
        ("explore = 0.25", "explore = 25", 11, "explore"),
        ('exclude = ["i1"]', 'exclde = [\n  "i1",\n]', 12, "Did you mean 'exclude'"),
        ('exclude = ["i1"]', "exclude = 1.5", 12, "exclude"),
        ("# Nothing dear.", "k = 3", 1, "is no table"),
        ("[home]", "[Default]", 9, "[default]"),
    ],
)
def test_a_mistake_stops_the_start_and_names_its_line(counts_file, tmp_path, before, after, line, words):
    path = tmp_path / "placements.toml"
    path.write_text(PLACEMENTS.replace(before, after))
    with pytest.raises(EnsueError, match=rf"line {line}\b") as raised:
        Service(Settings(counts_file, tmp_path / "live.db", placements=Placements.read(path)), Callback())
    assert words in str(raised.value)
