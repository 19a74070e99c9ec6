"""Scores for the items that a caller names."""

from typing import Any

import numpy as np
from starlette.requests import Request as HttpRequest

from ensue.data.events import other
from ensue.engine.engine import Answer, Engine, Request
from ensue.server.lists import engine_request, named, noted
from ensue.server.requests import ScoreBody
from ensue.server.times import read_time
from ensue.server.turns import ROWS_PER_TURN, give_way


def in_order(engine: Engine, body: ScoreBody) -> dict[str, Any]:
    """Best first. Unknown ids, which have no score, come last."""
    (answer,) = engine.score(body.side, [engine_request(engine, body)], [body.items or []], body.ahead)
    figures = _figures(answer)
    entries = [
        named(engine, other(body.side), answer.ids[row]) | figures[row]
        for row in np.argsort(-answer.scores, kind="stable")
    ]
    return {"items": entries, **noted(answer.notes), "model_version": engine.artifact.version}


async def of_pairs(engine: Engine, body: ScoreBody, caller: HttpRequest) -> dict[str, Any]:
    """A few users at a time, with other requests answered in between."""
    when = None if body.at is None else read_time(engine, body.at, "at")
    pairs = body.pairs or []
    asked = [(getattr(pair, body.side), getattr(pair, other(body.side))) for pair in pairs]
    items: dict[str, list[str]] = {}
    for user, item in asked:
        items.setdefault(user, []).append(item)
    users = list(items)
    figures: dict[tuple[str, str], dict[str, float]] = {}
    notes: dict[str, None] = {}
    for start in range(0, len(users), ROWS_PER_TURN):
        turn = users[start : start + ROWS_PER_TURN]
        requests = [Request(user, when, context=body.context) for user in turn]
        answers = engine.score(body.side, requests, [items[user] for user in turn], body.ahead)
        for user, answer in zip(turn, answers, strict=True):
            figures |= {(user, item): own for item, own in zip(answer.ids, _figures(answer), strict=True)}
            notes |= dict.fromkeys(answer.notes)
        await give_way(caller)
    scored = [{"user": pair.user, "item": pair.item, **figures[key]} for pair, key in zip(pairs, asked, strict=True)]
    return {"pairs": scored, **noted(list(notes)), "model_version": engine.artifact.version}


def _figures(answer: Answer) -> list[dict[str, float]]:
    columns = {"score": answer.scores} | ({} if answer.replies is None else {"reply": answer.replies})
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
