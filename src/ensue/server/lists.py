"""Checked requests for lists, answered as JSON."""

import asyncio
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from ensue.core.events import Side, other
from ensue.core.query import Query
from ensue.engine.engine import Answer, Engine, Request
from ensue.server.messages import ListQuery, Question

_ROWS_PER_TURN = 16


def named(engine: Engine, side: Side, text: str) -> dict[str, Any]:
    title = engine.title(side, text) if engine.saved.corpus.titles else None
    return {"id": text} if title is None else {"id": text, "title": title}


def ranked(engine: Engine, side: Side, answer: Answer) -> dict[str, Any]:
    """`side` is the one that the list offers."""
    entries = [named(engine, side, text) for text in answer.ids]
    for entry, score in zip(entries, answer.scores.tolist(), strict=True):
        entry["score"] = score
    for entry, reasons in zip(entries, answer.reasons or (), strict=False):
        entry["reasons"] = reasons
    return {"items": entries, "notes": answer.notes} if answer.notes else {"items": entries}


def one_list(engine: Engine, query: ListQuery) -> bytes:
    return _answered(engine, query.side, [_request(engine, query, None)], query)[0]


async def many_lists(engine: Engine, query: ListQuery) -> bytes:
    """A few rows at a time, with other requests answered in between."""
    time = None if query.at is None else engine.parse_time(query.at)
    size, parts = 1 if query.explain else _ROWS_PER_TURN, []
    sides = [question.side for question in query.questions()]
    requests = [_request(engine, question, time) for question in query.questions()]
    order = sorted(range(len(sides)), key=sides.__getitem__)
    for side, group in groupby(order, sides.__getitem__):
        own = [requests[row] for row in group]
        for start in range(0, len(own), size):
            parts += _answered(engine, side, own[start : start + size], query)
            await asyncio.sleep(0)
    return b'{"results":[%b]}' % b",".join(part for _, part in sorted(zip(order, parts, strict=True)))


def _request(engine: Engine, question: Question, time: int | None) -> Request:
    time = time if question.at is None else engine.parse_time(question.at)
    return Request(question.user or question.item, time, question.history or ())


def _answered(engine: Engine, side: Side, requests: list[Request], query: ListQuery) -> list[bytes]:
    answers = engine.answer(side, requests, Query.parse(query.model_dump(include=set(Query.model_fields))))
    return [to_json(ranked(engine, other(side), answer)) for answer in answers]
