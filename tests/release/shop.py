"""A generated shop that uses all that model file 2 and live store 2 added, and the requests whose answers are kept."""

import shutil
from pathlib import Path

from ensue import Recommender
from ensue.storage.live import open_store
from tests.release.stored import FOLDER, scores_by_id
from tests.server.support import fetched, serving

MODEL, STORE = FOLDER / "version-2" / "shop.ensue", FOLDER / "version-2" / "live.db"
HEADER = ("user", "item", "time", "event", "stars")
START, DAY = 1704067200, 86400  # 2024-01-01
USERS, ITEMS = 48, 20
FORGOTTEN = "u7"
LAUNCH = {"item": "new", "title": "Green tea pot", "brand": "Acme", "tags": ["tea"], "embedding": [1.0, 0.5]}
LIVE_EVENTS = [
    {"user": "u1", "item": "i3", "time": "2024-02-01T10:00:00Z", "type": "buy", "value": 4.5, "id": "order-1"},
    {"user": "Zoë", "item": "newer", "time": "2024-02-01T11:00:00Z", "type": "view"},
]
LIVE_ROWS = {
    "items": [
        {"id": "newer", "title": "Black tea cup", "brand": "Bolt", "tags": ["tea", "gift"], "price": 7.5},
        {"id": "i2", "available_until": "2024-01-20"},
        {"id": "i4", "price": None},
    ],
    "users": [{"id": "Zoë", "city": "Lima"}],
}


def events():
    """On each of four visits, a user views an item, and then buys it together with the next one."""
    rows = []
    for user in range(USERS):
        for visit in range(4):
            item, time = user + 3 * visit, START + 5 * DAY * visit + DAY // 10 * user
            first, second = f"i{item % ITEMS}", f"i{(item + 1) % ITEMS}"
            rows.append((f"u{user}", first, time, "view", ""))
            rows.append((f"u{user}", first, time + 60, "buy", 5))
            rows.append((f"u{user}", second, time + 60, "buy", 2 + user % 3))
    return rows


def catalogues():
    items = [
        {
            "item": f"i{n}",
            "title": f"{('Green', 'Black')[n % 2]} tea {('pot', 'cup', 'tin')[n % 3]}",
            "brand": ("Acme", "Bolt", "Core")[n // 7],
            "tags": ["tea", "gift"] if n % 4 else ["steel"],
            "embedding": [n / 8, 1 - n / 16],
            "price": n + 0.5,
            "available_from": "2023-12-01",
            "available_until": "2024-02-15" if n == 5 else None,
        }
        for n in range(ITEMS)
    ]
    users = [{"user": f"u{n}", "city": ("Oslo", "Lima")[n % 2]} for n in range(USERS + 1)]  # the last has no event
    return {"items": items, "users": users}


def lists_of(path):
    model = Recommender.load(path, device="cpu")
    requests = {
        "user": {"users": "u1"},
        "user, after i5 has gone": {"users": "u2", "at": "2024-03-01"},
        "profile alone": {"users": f"u{USERS}"},
        "typed history": {"history": [{"item": "i4", "type": "view"}, {"item": "i9", "type": "buy", "value": 1}]},
        "basket": {"users": "u3", "basket": ["i6"]},
        "filter": {"users": "u1", "filter": "price < 9 AND tags HAS 'gift'"},
    }
    tables = {label: model.recommend(k=99, **request) for label, request in requests.items()}
    return {label: scores_by_id(zip(table["item"], table["score"], strict=True)) for label, table in tables.items()}


def served_from(store, folder):
    """What a copy of the store holds, and what a server on it knows and offers."""
    model, store = Path(shutil.copy(MODEL, folder)), Path(shutil.copy(store, folder))
    with open_store(store, create=False) as opened:
        events = [list(event[:7]) for event in opened.events()]
        served = [[each.list_id, each.user, each.variant, each.model_version, *each.items] for each in opened.lists()]
        rows = opened.changes().rows
    with serving(model, store=store) as client:
        entries = {user: fetched(client, "/recommend", user=user, k=99)["items"] for user in ("u1", "Zoë")}
    lists = {user: scores_by_id((each["id"], each["score"]) for each in items) for user, items in entries.items()}
    return {"events": events, "served": served, "rows": rows, "lists": lists}
