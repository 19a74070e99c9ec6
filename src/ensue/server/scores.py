"""Scores for the items that a caller names."""

from typing import Any

import numpy as np
from starlette.requests import Request as HttpRequest

from ensue.data.events import other
from ensue.engine.engine import Engine, Request
from ensue.server.lists import engine_request, named, noted
from ensue.server.requests import ScoreBody
from ensue.server.times import read_time
from ensue.server.turns import ROWS_PER_TURN, give_way


def in_order(engine: Engine, body: ScoreBody) -> dict[str, Any]:
    """Best first. Unknown ids, which have no score, come last."""
    (answer,) = engine.score(body.side, [engine_request(engine, body)], [body.items or []], body.ahead)
    scores = answer.scores.tolist()
    entries = [
        named(engine, other(body.side), answer.ids[row]) | {"score": scores[row]}
        for row in np.argsort(-answer.scores, kind="stable")
    ]
    return {"items": entries, **noted(answer.notes), "model_version": engine.artifact.version}


async def of_pairs(engine: Engine, body: ScoreBody, caller: HttpRequest) -> dict[str, Any]:
    """A few users at a time, with other requests answered in between."""
    when = None if body.at is None else read_time(engine, body.at, "at")
    pairs = body.pairs or []
    items: dict[str, list[str]] = {}
    for pair in pairs:
        items.setdefault(pair.user, []).append(pair.item)
    users, scores, notes = list(items), dict[tuple[str, str], float](), dict[str, None]()
    for start in range(0, len(users), ROWS_PER_TURN):
        turn = users[start : start + ROWS_PER_TURN]
        answers = engine.score(
            "user", [Request(user, when) for user in turn], [items[user] for user in turn], body.ahead
        )
        for user, answer in zip(turn, answers, strict=True):
            scores |= {(user, item): score for item, score in zip(answer.ids, answer.scores.tolist(), strict=True)}
            notes |= dict.fromkeys(answer.notes)
        await give_way(caller)
    scored = [{"user": pair.user, "item": pair.item, "score": scores[pair.user, pair.item]} for pair in pairs]
    return {"pairs": scored, **noted(list(notes)), "model_version": engine.artifact.version}
