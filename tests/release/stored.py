"""Files as a release wrote them, from generated data, and the requests whose answers are kept beside them."""

import shutil
from pathlib import Path

from ensue import Recommender
from ensue.models import all_models
from tests.server.support import fetched, serving

FOLDER = Path(__file__).with_name("files")
LOG, STORE = FOLDER / "log.csv", FOLDER / "live.db"
SERVED = "tempo"  # the model file that the store goes with
LATER = "2024-03-01"
# (user, item, time, id): a known pair, a new user, a new item, the same event twice, and one that comes late.
LIVE_EVENTS = (
    ("u1", "i3", "2024-02-01T10:00:00Z", "order-1"),
    ("Zoë", "i7", "2024-02-01T11:00:00Z", "order-2"),
    ("u2", "007", "2024-02-02T09:00:00Z"),
    ("u2", "007", "2024-02-02T09:00:00Z"),
    ("u1", "i9", "2023-12-01T00:00:00Z"),
)


def kinds():
    """(model, whether it is two-sided) by the stem of each file that there must be."""
    models = {name: (name, kind.serves_both_sides) for name, kind in all_models().items()}
    return models | {"auto-two-sided": ("auto", True)}


def lists_of(path):
    """For each request, the scores by id, best first. Lists hold every candidate, so no near tie decides their end."""
    model = Recommender.load(path, device="cpu")
    requests = {
        "user": {"users": "u1"},
        "user, later": {"users": "u2", "at": LATER},
        "user, ahead": {"users": "u3", "ahead": True},
        "history": {"history": ["i4", "i5"]},
    }
    if model.report["protocol"]["two_sided"]:
        requests["item"] = {"items": "i1"}
    tables = {label: model.recommend(k=99, **request) for label, request in requests.items()}
    return {
        label: scores_by_id(zip(table["user" if label == "item" else "item"], table["score"], strict=True))
        for label, table in tables.items()
    }


def served_from(store, folder):
    """What a server on copies of the store and its model file knows and offers."""
    model = Path(shutil.copy(FOLDER / f"{SERVED}.ensue", folder))
    users = dict.fromkeys(event[0] for event in LIVE_EVENTS)
    with serving(model, store=Path(shutil.copy(store, folder))) as client:
        histories = {user: fetched(client, "/history", user=user)["events"] for user in users}
        entries = {user: fetched(client, "/recommend", user=user, k=99)["items"] for user in users}
    return {
        "histories": {user: [f"{each['time']} {each['id']}" for each in events] for user, events in histories.items()},
        "lists": {user: scores_by_id((each["id"], each["score"]) for each in items) for user, items in entries.items()},
    }


def scores_by_id(pairs):
    return {text: float(f"{score:.6g}") for text, score in pairs}
