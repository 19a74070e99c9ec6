"""Checked requests for lists, answered as JSON."""

import asyncio
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from ensue.data.events import Side, other
from ensue.recommender.advisor import Advisor, Answer, Request
from ensue.server.messages import ListQuery, Question

_ROWS_PER_TURN = 16


def named(advisor: Advisor, side: Side, text: str) -> dict[str, Any]:
    title = advisor.title(side, text) if advisor.saved.corpus.titles else None
    return {"id": text} if title is None else {"id": text, "title": title}


def ranked(advisor: Advisor, side: Side, answer: Answer) -> dict[str, Any]:
    """`side` is the one that the list offers."""
    entries = [named(advisor, side, text) for text in answer.ids]
    for entry, score in zip(entries, answer.scores.tolist(), strict=True):
        entry["score"] = score
    for entry, reasons in zip(entries, answer.reasons or (), strict=False):
        entry["reasons"] = reasons
    return {"items": entries, "notes": answer.notes} if answer.notes else {"items": entries}


def one_list(advisor: Advisor, query: ListQuery) -> bytes:
    return _answered(advisor, query.side, [_request(advisor, query, None)], query)[0]


async def many_lists(advisor: Advisor, query: ListQuery) -> bytes:
    """A few rows at a time, with other requests answered in between."""
    time = None if query.at is None else advisor.parse_time(query.at)
    size, parts = 1 if query.explain else _ROWS_PER_TURN, []
    sides = [question.side for question in query.questions()]
    requests = [_request(advisor, question, time) for question in query.questions()]
    order = sorted(range(len(sides)), key=sides.__getitem__)
    for side, group in groupby(order, sides.__getitem__):
        own = [requests[row] for row in group]
        for start in range(0, len(own), size):
            parts += _answered(advisor, side, own[start : start + size], query)
            await asyncio.sleep(0)
    return b'{"results":[%b]}' % b",".join(part for _, part in sorted(zip(order, parts, strict=True)))


def _request(advisor: Advisor, question: Question, time: int | None) -> Request:
    time = time if question.at is None else advisor.parse_time(question.at)
    return Request(question.user or question.item, time, question.history or ())


def _answered(advisor: Advisor, side: Side, requests: list[Request], query: ListQuery) -> list[bytes]:
    answers = advisor.answer(side, requests, query.k, query.only, query.exclude, query.explain, query.ahead)
    return [to_json(ranked(advisor, other(side), answer)) for answer in answers]
