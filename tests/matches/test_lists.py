"""Whom lists may offer among one-way actions, on every model and by every route."""

import numpy as np
import pandas as pd
import pytest

from ensue import Recommender
from ensue.data.clock import SECOND
from ensue.data.query import Query
from ensue.engine.engine import Request
from ensue.errors import EnsueError
from ensue.models import all_models
from tests.commands import ensue, fitted_file, lists
from tests.matches.support import (
    Action,
    engine_of,
    first_contacts,
    fitted,
    in_contact,
    random_actions,
    record,
    side_of,
    table,
    waiting_for,
)
from tests.server.support import fetched, listed, refusal, serving

both_kinds = pytest.mark.parametrize("two", [False, True], ids=["one population", "two"])
FLAGS = "--two-sided", "--reciprocal", "--actor-col", "by", "--type-col", "event", "--negative-types", "pass"


def people_in(actions):
    return sorted({person for action in actions for person in action[1:3]})


def strangers(actions, person):
    """Everyone on the offered side with whom the person has had no action."""
    others = {other for other in people_in(actions) if (other[0] == person[0]) == (person[0] == "p")}
    return others - in_contact(actions, person) - {person}


def answer(engine, person, time=None, **options):
    request = Request(person, time and time * SECOND)
    return engine.answer(side_of(person), [request], Query(k=100, **options))[0]


@both_kinds
@pytest.mark.parametrize("name", all_models())
def test_no_list_offers_a_refuser_the_refused_a_contact_or_oneself(name, two):
    actions = random_actions(two, seed=len(name), people=14, contacts=70, days=30)
    engine = engine_of(name, actions[:-30])
    record(engine, actions[-30:])
    for side in ("user", "item") if two else ("user",):
        people = [person for person in people_in(actions) if side_of(person) == side]
        for person, found in zip(people, engine.answer(side, list(map(Request, people)), Query(k=100)), strict=True):
            assert set(found.ids) == strangers(actions, person)


@both_kinds
def test_the_inbox_and_max_pending_follow_who_waits(two):
    actions = random_actions(two, people=20, contacts=250, days=30)
    engine = engine_of("trending", actions[:-60])
    record(engine, actions[-60:])
    waits = 0
    for now in (actions[len(actions) // 2].time, actions[-1].time):
        waiting = {person: waiting_for(actions, person, now) for person in people_in(actions)}
        waits += sum(map(len, waiting.values()))
        for person, senders in waiting.items():
            assert set(answer(engine, person, now, inbox=True).ids) == senders
            assert set(answer(engine, person, now, inbox=True, explore=0.5).ids) == senders
            with_room = [other for other in answer(engine, person, now).ids if len(waiting[other]) < 2]
            assert answer(engine, person, now, max_pending=2).ids == with_room
    assert waits > 20


@both_kinds
def test_a_market_keeps_contacts_apart_and_takes_max_pending(two):
    actions = random_actions(two, people=20, contacts=150, days=20)
    rows = fitted("trending", actions).recommend_all(k=100, market=True, max_pending=1)
    busy = {person for person in people_in(actions) if waiting_for(actions, person, actions[-1].time)}
    assert busy
    for _, own in rows.groupby("query"):
        side = own["side"].iloc[0] if two else "user"
        offered = own["item" if side == "user" else "user"]
        assert set(offered) == strangers(actions, own[side].iloc[0]) - busy


def test_in_one_population_everyone_is_known_on_both_sides():
    actions = [*random_actions(False), Action(1_700_000_500, "p97", "p98", True)]
    engine = engine_of("trending", actions)
    record(engine, [Action(1_700_000_600, "p99", "p1", False)])
    assert {"p97", "p98", "p99"} <= set(answer(engine, "p2").ids)
    as_item = engine.answer("item", [Request("p98")], Query(k=100))[0]
    assert as_item.ids == answer(engine, "p98").ids
    assert not any("unknown" in note for note in as_item.notes)


@pytest.mark.parametrize("options", [{"inbox": True}, {"max_pending": 3}])
def test_waiting_means_nothing_among_finished_matches(options):
    model = Recommender("popular").fit(table(random_actions(False)), two_sided=True, split="none")
    assert "reply" not in model.recommend("p1")
    with pytest.raises(EnsueError, match="reciprocal"):
        model.recommend("p1", **options)


def test_actions_posted_to_the_server_count_at_once_and_reach_the_file(tmp_path):
    actions = random_actions(True, contacts=100)
    table(actions).to_csv(tmp_path / "log.csv", index=False)
    model = fitted_file(tmp_path / "log.csv", *FLAGS, "--split", "none", model="trending")
    inviting, refusing, *_ = sorted(strangers(actions, "u1"))
    now = actions[-1].time
    events = [
        {"user": "u1", "item": inviting, "time": now, "actor": "item"},
        {"user": "u1", "item": refusing, "time": now, "actor": "item", "type": "pass"},
        {"user": "u2", "item": "i99", "time": now, "actor": "item"},
        {"user": "u2", "item": "i99", "time": now},  # no copy of the other party's action
    ]
    with serving(model) as client:
        assert client.post("/events", json={"events": events[:3]}).json()["accepted"] == 3
        assert client.post("/events", json={"events": events}).json() == {"accepted": 1, "duplicates": 3}
        assert "actor" in refusal(client.post("/events", json={"events": [events[0] | {"actor": "firm"}]}))
        assert not {inviting, refusing} & set(listed(client, user="u1", k=100))
        assert set(listed(client, user="u1", inbox=True)) == waiting_for(actions, "u1", now) | {inviting}
        assert "i99" not in listed(client, user="u2", inbox=True)
        assert fetched(client, "/history", user="u1")["events"][-1]["actor"] == "item"
        scored = client.post("/score", json={"pairs": [{"user": "u1", "item": inviting}], "side": "item"}).json()
        assert scored["pairs"][0]["reply"] is None
        assert np.isfinite(scored["pairs"][0]["score"])
    assert "Added 4 events" in ensue("update", model, "--force").err
    assert inviting in lists(model, "--user", "u1", "--inbox").column("item")
    assert set(lists(model, "--user", "u1").column("reply")) == {""}


@both_kinds
def test_a_market_is_measured_on_the_contacts_that_became_matches(two, tmp_path):
    actions = random_actions(two, people=30, contacts=500, days=200)
    table(actions).to_csv(tmp_path / "log.csv", index=False)
    flags = FLAGS if two else (*FLAGS, "--same-population")
    report = tmp_path / "report.html"
    words = "--models", "popular", "--market", "-k", 100, "--json", "--report", report
    figures = ensue("compare", tmp_path / "log.csv", *flags, *words).json
    cut = pd.Timestamp(figures["protocol"]["cuts"][1]).timestamp()
    matches = [first for first, answer in first_contacts(actions) if first.time >= cut and answer and answer.positive]
    people = {(person, two or role) for first in matches for role, person in enumerate(first[1:3])}
    market = figures["market"]["popular"]["market"]
    assert market["crecall@100"] == 1
    assert market["cprecision@100"] == pytest.approx(len(matches) / (100 * len(people)))
    assert 'id="market"' in report.read_text()


def test_without_a_clock_no_wait_lapses():
    actions = random_actions(False)
    model = fitted("popular", actions, time="none")
    timeless = [action._replace(time=0) for action in actions]
    with pytest.warns(UserWarning, match="left in the inbox.$"):
        assert set(model.recommend("p1", k=100, inbox=True)["item"]) == waiting_for(timeless, "p1", 0)
