"""What follows from one-way actions, against plain loops, and what a log must hold."""

import numpy as np
import pandas as pd
import pytest

from ensue import Recommender
from ensue.data.actions import NEVER, FirstContacts
from ensue.data.clock import SECOND
from ensue.data.contacts import Contacts
from ensue.errors import EnsueError
from tests.matches.support import (
    ONE,
    TWO,
    WEEK_SECONDS,
    Action,
    engine_of,
    first_contacts,
    random_actions,
    record,
    side_of,
    table,
    waiting_for,
)

both_kinds = pytest.mark.parametrize("two", [False, True], ids=["one population", "two"])


@both_kinds
def test_counts_equal_a_plain_account_whichever_events_came_live(two):
    actions = random_actions(two, people=12, contacts=150, days=60)
    is_live = np.random.default_rng(0).random(len(actions)) < 0.4  # so that some arrive out of order
    engine = engine_of("popular", [action for action, live in zip(actions, is_live, strict=True) if not live])
    for part in np.array_split(np.flatnonzero(is_live), 3):
        record(engine, [actions[row] for row in part])
        contacts = Contacts(engine.timeline, engine.artifact.models["user"].task)
        contacts.pending(np.zeros((1, 1), dtype=int), np.array([0]))  # what this keeps must not outlive the next part

    for now in (action.time for action in actions[::25]):
        seen = first_contacts([action for action in actions if action.time <= now])
        decided = [(first, answer) for first, answer in seen if answer or first.time + WEEK_SECONDS <= now]
        for person in sorted({action.actor for action in actions}):
            side = side_of(person)
            at = contacts.people(side, engine.ids[side].encode([person]))[None], np.array([now * SECOND + 1])
            answers = [answer for first, answer in decided if first.partner == person]
            assert contacts.count("sent", *at).item() == sum(first.actor == person for first, _ in seen)
            assert contacts.count("received, decided", *at).item() == len(answers)
            assert contacts.count("received, accepted", *at).item() == sum(each.positive for each in answers if each)
            assert contacts.pending(*at).item() == len(waiting_for(actions, person, now))


def sent_at(times, answered_at):
    times = np.array(times)
    none = np.zeros(len(times), dtype=int)
    return FirstContacts(none, none, times, none, times + 7, np.array(answered_at), none == 0)


def test_an_undecided_contact_is_no_outcome_and_quick_answers_do_not_stand_for_its_cohort():
    contacts = sent_at([1, 2, 5, 6, 7], [3, NEVER, NEVER, 8, NEVER])
    assert contacts.fairly_decided(end=10).tolist() == [True, True, False, False, False]


def test_where_everyone_answers_at_once_young_contacts_count_too():
    assert sent_at([5, 6, 7, 9], [5, 6, 7, 11]).fairly_decided(end=10).tolist() == [True, True, True, False]


def test_an_event_below_the_least_value_refuses_and_a_view_is_no_action():
    rows = [("a", "b", "rate", 5), ("b", "a", "rate", 5), ("c", "a", "rate", -3), ("d", "a", "view", 0)]
    log = [{"user": u, "item": i, "time": 10**9 + n, "event": e, "stars": v} for n, (u, i, e, v) in enumerate(rows)]
    options = ONE | {"negative_types": None, "target": "rate", "value": "stars", "min_value": 1}
    model = Recommender("popular").fit(pd.DataFrame(log), **options)
    assert list(model.recommend_all().query("user == 'a'")["item"]) == ["d"]


def test_in_one_population_an_actor_column_only_turns_the_row_around():
    log = table(random_actions(False))
    turned = log.copy()
    turned.loc[::2, ["user", "item"]] = log.loc[::2, ["item", "user"]].to_numpy()
    turned.loc[::2, "by"] = " Item"
    lists = [Recommender("trending").fit(each, actor="by", **ONE).recommend_all() for each in (log, turned)]
    assert lists[0].equals(lists[1])


LIKES = table(random_actions(False, contacts=40))
APPLICATIONS = table(random_actions(True, contacts=40))
UNANSWERED = table([Action(10**9 + n, f"p{n}", f"p{n + 1}", n > 0) for n in range(20)])


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (APPLICATIONS.replace("item", "employer"), TWO, "other values, such as 'employer'"),
        (APPLICATIONS.replace({"by": {"item": None}}), TWO, "such as a blank"),
        (APPLICATIONS, TWO | {"actor": None}, "cannot hold a reply.*actor"),
        (APPLICATIONS, ONE, "cannot hold a reply, since no id stands in both"),
        (UNANSWERED, ONE, "no replies: none of its 19 first contacts"),
        (LIKES, ONE | {"reply_within": "1s"}, "no replies.*within 1s"),
        (LIKES, ONE | {"reply_within": "soon"}, "as in 7d"),
        (LIKES, ONE | {"two_sided": False}, "two_sided"),
        (LIKES, ONE | {"split": "last"}, "before its action"),
        (LIKES, ONE | {"repeats": "allow"}, "not in contact"),
        (LIKES, {"reply_within": "3d"}, "reciprocal"),
        (APPLICATIONS, {"actor": "by"}, "reciprocal"),
    ],
)
def test_a_refusal_names_its_cause(log, options, cause):
    with pytest.raises(EnsueError, match=cause):
        Recommender("popular").fit(log, **options)
