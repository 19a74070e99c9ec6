"""What the server knows, for the page and for operators: histories, ids, and its own health."""

from itertools import chain, islice
from typing import Any

import numpy as np

from ensue.core.clock import to_iso
from ensue.core.events import other
from ensue.engine.engine import Engine, Request
from ensue.errors import EnsueError
from ensue.server.lists import named
from ensue.server.messages import HistoryQuery, SearchQuery
from ensue.server.service import Service


def history(engine: Engine, query: HistoryQuery) -> dict[str, Any]:
    if query.user is None and query.item is None:
        raise EnsueError("Say whose history to show, with user or item.")
    time, offered = None if query.at is None else engine.parse_time(query.at), other(query.side)
    past = engine.past(query.side, [Request(query.user or query.item, time)])
    newest = past.history(query.k)
    events = zip(engine.ids[offered].decode(newest.items), newest.times.tolist(), strict=True)
    return {
        "events": [named(engine, offered, text) | {"time": to_iso(when)} for text, when in events],
        "total": int(past.lengths[0]),
    }


def search(engine: Engine, query: SearchQuery) -> dict[str, Any]:
    """An exact id first, then the model file's ids by their number of events, then the live ones."""
    side, wanted, ids = query.side, query.text.casefold(), engine.ids[query.side]
    degrees = engine.timeline.base.seen_from(side).by_user.degrees
    exact = int(ids.encode([query.text])[0])
    others = (
        code for code in chain(np.argsort(-degrees, kind="stable"), range(len(degrees), len(ids))) if code != exact
    )
    entries = (named(engine, side, ids.texts[code]) for code in chain([exact] * (exact >= 0), others))
    found = (each for each in entries if each["id"] and any(wanted in text.casefold() for text in each.values()))
    return {"items": list(islice(found, query.k))}


def health(service: Service, detailed: bool) -> dict[str, Any]:
    status = {"status": "degraded" if service.problems else "ok"}
    if not detailed:
        return status
    saved, timeline = service.edition.engine.saved, service.edition.engine.timeline
    return {
        **status,
        **({"problem": " ".join(service.problems.values())} if service.problems else {}),
        "model": saved.models["user"].name,
        "loads": service.loads,
        "sides": list(saved.models),
        "clock": saved.corpus.clock,
        "users": timeline.n_users - len(timeline.erased_users),
        "items": timeline.n_items - len(timeline.erased_items),
        "events": sum(map(len, timeline.layers)),
        "live_events": service.edition.live_events,
        "first": to_iso(min(int(layer.time[0]) for layer in timeline.layers)),
        "last": to_iso(timeline.latest),
    }
