"""The routes. Each takes a checked message and gives its reply; the docstrings are what /docs shows."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.requests import Request
from starlette.responses import Response

from ensue.core.query import Query
from ensue.server import lists, lookups, messages
from ensue.server.events import live_events
from ensue.server.service import Service
from ensue.server.wire import from_body, from_query, reply

_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    takes: type[messages.Message] | None  # from the query of a GET or the body of a POST; None for the raw request
    gives: tuple[type[messages.Message], ...]

    async def respond(self, request: Request) -> Response:
        given: Any = request
        if self.takes:
            given = from_query(request, self.takes) if self.method == "GET" else await from_body(request, self.takes)
        result = await self.handler(given)
        return result if isinstance(result, Response) else reply(result, headers=_PRIVATE)


def routes_of(service: Service, registry: CollectorRegistry) -> list[Route]:
    async def recommend(query: messages.ListQuery) -> bytes:
        """One list, for a user, for the second side or for a history. Repeat a parameter to give several ids."""
        return lists.one_list(service.edition.engine, query)

    async def recommend_many(body: messages.ListBody) -> bytes:
        """One list, or a batch of requests. An unknown id gets a note, and never fails the batch."""
        engine = service.edition.engine
        return lists.one_list(engine, body) if body.requests is None else await lists.many_lists(engine, body)

    async def add_events(body: messages.EventsBody) -> dict[str, int]:
        """Record what people did. When the reply comes, the events are on disk and the next list counts them."""
        accepted = await service.add(live_events(service.edition.engine, body.events))
        return {"accepted": accepted, "duplicates": len(body.events) - accepted}

    async def similar(query: messages.SimilarQuery) -> dict[str, Any]:
        """The items most like this one."""
        engine = service.edition.engine
        return lists.ranked(engine, "item", engine.similar(query.item, Query(k=query.k)))

    async def history(query: messages.HistoryQuery) -> dict[str, Any]:
        """The events that a request at this time sees, live ones included."""
        return lookups.history(service.edition.engine, query)

    async def search(query: messages.SearchQuery) -> dict[str, Any]:
        """Users or items by part of their id or title, the most active first."""
        return await asyncio.to_thread(lookups.search, service.edition.engine, query)

    async def health(request: Request) -> dict[str, Any]:
        """What is being served, and anything that is wrong. A degraded server still answers."""
        return lookups.health(service, request.scope["trusted"])

    async def metrics(request: Request) -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return [
        Route("GET", "/recommend", recommend, messages.ListQuery, (messages.Ranked,)),
        Route("POST", "/recommend", recommend_many, messages.ListBody, (messages.Ranked, messages.Batch)),
        Route("POST", "/events", add_events, messages.EventsBody, (messages.Receipt,)),
        Route("GET", "/similar", similar, messages.SimilarQuery, (messages.Ranked,)),
        Route("GET", "/history", history, messages.HistoryQuery, (messages.History,)),
        Route("GET", "/search", search, messages.SearchQuery, (messages.Found,)),
        Route("GET", "/health", health, None, (messages.Health,)),
        Route("GET", "/metrics", metrics, None, ()),
    ]
