"""Variants, served lists and their outcomes."""

import time
from collections import Counter

import pytest

from benchmarks.replicas import until
from ensue.data.clock import DAY
from ensue.server.variants import Experiment
from ensue.storage.live import ServedList, default_store, open_store
from ensue.storage.model_file import load
from tests.commands import ensue, refused
from tests.server.support import fetched, listed, post, serving, write_model

USERS = [f"u{number}" for number in range(40)]


def test_a_share_of_users_is_steady_and_grows_by_adding_users():
    users = [str(number) for number in range(5000)]
    small, large = Experiment.parse(["a=m:10", "b=C:/m:0.5"]), Experiment.parse(["a=m:30"])
    counts = Counter(map(small.variant_of, users))
    assert (counts["a"], counts["b"]) == (pytest.approx(500, abs=60), pytest.approx(25, abs=15))
    assert {large.variant_of(user) for user in users if small.variant_of(user) == "a"} == {"a"}
    assert small.variant_of(None) == "main"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--variant", "old=best.ensue"], "NAME=FILE:PERCENT"),
        (["--variant", "main=best.ensue:10"], "is taken"),
        (["--variant", "a=best.ensue:60", "--variant", "b=best.ensue:50"], "over 100%"),
        (["--keep-lists", "7d"], "without --log-lists"),
        (["--log-lists", "--keep-lists", "soon"], "--keep-lists"),
    ],
)
def test_bad_flags_are_refused(fitted, words, message):
    assert message in refused("serve", fitted, *words)


def test_an_experiment_from_serving_to_its_outcome(model, location):
    old = write_model(model.with_name("old.ensue"), "popular")
    versions = {"main": load(model).version, "old": load(old).version}
    with serving(model, store=location, experiment=Experiment.parse([f"old={old}:50"]), keep_lists=DAY) as client:
        replies = client.post("/recommend", json={"requests": [{"user": user} for user in USERS]}).json()["results"]
        assert all(reply["model_version"] == versions[reply["variant"]] for reply in replies)
        assert fetched(client, "/recommend", user="u1")["variant"] == replies[1]["variant"]
        listed(client, history="i1")
        for user, reply in zip(USERS, replies, strict=True):
            if reply["variant"] == "main":
                event = {"user": user, "item": reply["items"][0]["id"], "list_id": reply["list_id"]}
                client.post("/events", json={"events": [event]}).raise_for_status()
        other = next(user for user, reply in zip(USERS, replies, strict=True) if reply["variant"] == "old")
        post(client, (other, "unlisted"))
    main, old, visitors = ensue("outcomes", model, "--store", location, "--json").json["variants"]
    assert (main["users"] + old["users"], main["lists"] + old["lists"], visitors["lists"]) == (40, 41, 1)
    assert (main["followed"], old["followed"], old["significant"]) == (main["users"], 0, True)
    assert "old does worse" in ensue("outcomes", model, "--store", location).out


def test_a_variants_name_with_another_model_is_another_experiment(model):
    for name, kind in (("a", "popular"), ("a", "popular"), ("b", "trending")):
        path = model.with_name(f"{name}.ensue")
        if not path.exists():
            write_model(path, kind)
        with serving(model, experiment=Experiment.parse([f"new={path}:50"]), keep_lists=DAY) as client:
            client.post("/recommend", json={"requests": [{"user": user} for user in USERS]}).raise_for_status()
    lists = Counter()
    for row in ensue("outcomes", model, "--json").json["variants"]:
        lists[row["experiment"]] += row["lists"]
    assert lists == {"new:50": 80, "new:50 (2)": 40}


def test_lists_are_stored_only_when_asked_for_and_expire_and_are_forgotten(model):
    with serving(model) as client:
        assert len({fetched(client, "/recommend", user="u1")["list_id"] for _ in range(3)}) == 3
    assert "--log-lists" in refused("outcomes", model)
    with open_store(default_store(model)) as store:
        store.append_lists(
            [(ServedList("old", time.time_ns() - 2 * DAY, "user", "u1", "", "main", "v", []), store.head())]
        )
        with serving(model, keep_lists=DAY) as client:
            for user in ("Wanda", "u2"):
                listed(client, user=user)
            until(lambda: [served.user for served in store.lists()] == ["Wanda", "u2"])
            listed(client, user="Wanda")  # this one may still be on its way
            ensue("update", model, "--forget", "Wanda")
    assert not any(b"Wanda" in file.read_bytes() for file in model.parent.rglob("*") if file.is_file())
