"""Small random logs of one-way actions, and what they mean by plain loops."""

from collections import namedtuple

import numpy as np
import pandas as pd

from ensue import Recommender
from ensue.data.clock import DAY, SECOND
from ensue.engine.engine import Engine
from tests.logs import quick_settings

START = 1_700_000_000
DAY_SECONDS = DAY // SECOND
WEEK_SECONDS = 7 * DAY_SECONDS
ONE = {"two_sided": True, "same_population": True, "reciprocal": True, "type": "event", "negative_types": "pass"}
TWO = {"two_sided": True, "reciprocal": True, "actor": "by", "type": "event", "negative_types": "pass"}
Action = namedtuple("Action", "time actor partner positive")


def random_actions(two_populations, seed=0, people=40, contacts=400, days=100):
    """People with an even number mostly answer yes. The others refuse or stay silent."""
    rng = np.random.default_rng(seed)
    actions = []
    for time in START + rng.integers(days * DAY_SECONDS, size=contacts):
        numbers = rng.choice(people, 2, replace=False)
        sides = rng.permutation(["u", "i"]) if two_populations else "pp"
        sender, receiver = (f"{side}{number}" for side, number in zip(sides, numbers, strict=True))
        actions.append(Action(int(time), sender, receiver, rng.random() < 0.9))
        says_yes = rng.random() < (0.1 if numbers[1] % 2 else 0.9)
        if says_yes or rng.random() < 0.5:
            delay = 1 + int(rng.exponential(3 * DAY_SECONDS))
            actions.append(Action(int(time) + delay, receiver, sender, says_yes))
    return sorted(action for action in actions if action.time < START + days * DAY_SECONDS)


def table(actions):
    rows = []
    for time, actor, partner, positive in actions:
        by_item = actor.startswith("i")
        user, item = (partner, actor) if by_item else (actor, partner)
        rows.append((user, item, time, "like" if positive else "pass", "item" if by_item else "user"))
    return pd.DataFrame(rows, columns=["user", "item", "time", "event", "by"])


def in_contact(actions, person):
    return {action.partner if action.actor == person else action.actor for action in actions if person in action[1:3]}


def waiting_for(actions, person, now):
    latest = {action.actor: action for action in actions if action.partner == person and action.time <= now}
    answered = {action.partner for action in actions if action.actor == person and action.time <= now}
    waiting = {actor for actor, action in latest.items() if action.positive and now < action.time + WEEK_SECONDS}
    return waiting - answered


def first_contacts(actions):
    """For each, the action and the first answer within a week, or None."""
    first = {}
    for action in actions:
        first.setdefault((action.actor, action.partner), action)
    found = []
    for action in first.values():
        answer = first.get((action.partner, action.actor))
        if action.positive and (answer is None or answer.time > action.time):
            found.append((action, answer if answer and answer.time <= action.time + WEEK_SECONDS else None))
    return found


def side_of(person):
    return "item" if person.startswith("i") else "user"


def fitted(name, actions, settings=None, **options):
    kind = ONE if actions[0].actor.startswith("p") else TWO
    model = Recommender(name, settings or quick_settings(name))
    return model.fit(table(actions), **{"split": "none"} | kind | options)


def engine_of(name, actions, **options):
    return Engine(fitted(name, actions, **options)._engine.artifact)


def record(engine, actions):
    rows = table(actions)
    by_item = (rows["by"] == "item").to_numpy() if engine.artifact.dataset.feedback.has_actors else None
    columns = rows["user"], rows["item"], rows["time"] * SECOND, rows["event"]
    engine.record(*map(list, columns), by_item=by_item)


def profiles(ids):
    """The colour tells who answers yes."""
    ids = sorted(ids)
    return pd.DataFrame({"id": ids, "colour": [("green", "red")[int(text[1:]) % 2] for text in ids]})
