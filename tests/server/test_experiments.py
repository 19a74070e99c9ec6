"""Variants, served lists and their outcomes."""

import time
from collections import Counter

import numpy as np
import pytest

from benchmarks.experiments import experiment, simulated_users
from benchmarks.replicas import until
from ensue.callback import Callback
from ensue.data.clock import DAY, HOUR
from ensue.data.task import Feedback
from ensue.evaluation.rates import difference, rate
from ensue.server.variants import Experiment
from ensue.storage.live import LiveEvent, ServedList, default_store, open_store
from ensue.storage.model_file import load
from ensue.workflows.outcomes import outcomes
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
            until(lambda: [served.asker for served in store.lists()] == ["Wanda", "u2"])
            listed(client, user="Wanda")  # this one may still be on its way
            ensue("update", model, "--forget", "Wanda")
    assert not any(b"Wanda" in file.read_bytes() for file in model.parent.iterdir())


@pytest.mark.parametrize(
    ("event", "followed"),
    [
        (LiveEvent("u", "a", DAY + HOUR, type="buy", value=4), 1),
        (LiveEvent("u", "a", DAY + HOUR, value=4), 1),
        (LiveEvent("u", "a", DAY + HOUR, type="view", value=4), 0),
        (LiveEvent("u", "a", DAY + HOUR, value=3), 0),
        (LiveEvent("u", "a", DAY + HOUR), 0),
        (LiveEvent("u", "a", DAY - 1, value=4), 0),
        (LiveEvent("u", "a", DAY + HOUR + 1, value=4), 0),
        (LiveEvent("u", "b", DAY + 1, value=4), 0),
        (LiveEvent("v", "a", DAY + 1, value=4), 0),
        (LiveEvent("v", "a", 9 * DAY, value=4, list_id="list"), 1),
        (LiveEvent("u", "a", DAY + 1, value=4, list_id="another"), 0),
    ],
)
def test_which_events_follow_a_list(tmp_path, event, followed):
    with open_store(tmp_path / "live.db") as store:
        store.append_lists([(ServedList("list", DAY, "user", "u", "", "main", "v", ["a"]), store.head())])
        store.append([event])
        (outcome,) = outcomes(store, Feedback(("buy", "view"), ("buy",), True, 4), HOUR, Callback())
    assert outcome.followed == followed


def test_lists_from_before_an_experiment_are_kept_apart(tmp_path):
    rows = [("", "main"), ("old:10", "old"), ("old:10", "main")]
    with open_store(tmp_path / "live.db") as store:
        lists = [ServedList(str(n), n, "user", f"u{n}", *row, "v", []) for n, row in enumerate(rows)]
        store.append_lists([(served, store.head()) for served in lists])
        found = outcomes(store, Feedback(), HOUR, Callback())
    assert [(each.experiment, each.variant, each.lists) for each in found] == [(*rows[n], 1) for n in (0, 2, 1)]


def test_with_one_list_each_the_interval_is_wilsons():
    estimate = rate(np.arange(1000) < 100, np.ones(1000, dtype=int))
    assert (estimate.low, estimate.high) == pytest.approx((0.0829, 0.1202), abs=2e-4)


def test_about_one_in_twenty_experiments_without_a_difference_is_called_real():
    rng = np.random.default_rng(0)

    def arm(users):
        lists, chances = simulated_users(rng, users)
        return rate(rng.binomial(lists, chances), lists)

    gaps = [difference(arm(200), arm(1800)) for _ in range(1000)]
    assert 30 <= sum(gap.low > 0 or gap.high < 0 for gap in gaps) <= 70


def test_a_planted_difference_is_found():
    _, variant = experiment(seed=0, users=1000, lift=2)
    assert variant.significant and variant.difference.low < 0.1 < variant.difference.high
