"""The routes. Their docstrings are what /docs shows."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import Response

from ensue.data.clock import parse_duration
from ensue.server import feedback, lists, lookups, replies, requests, scores, writes
from ensue.server.outcomes import read_outcomes
from ensue.server.service import Service
from ensue.server.turns import give_way
from ensue.server.wire import CheckedRoute, query_fields, reply

private, public = APIRouter(route_class=CheckedRoute), APIRouter(route_class=CheckedRoute)


async def _current(request: Request) -> Service:
    service: Service = request.app.state.service
    await service.catch_up_with_workers()
    return service


Current = Annotated[Service, Depends(_current)]


@private.get("/recommend", response_model=replies.Ranked)
async def recommend(query: Annotated[requests.ListQuery, Query()], service: Current) -> Response:
    """One list, for a user, the second side, a history or a basket. Repeat a parameter to give several values."""
    return reply(lists.one_list(service, query))


async def recommend_directly(request: Request) -> Response:
    """The hot route without FastAPI's routing and arguments, which cost about as much as scoring a small model."""
    query = requests.ListQuery.model_validate(query_fields(request, requests.ListQuery))
    return await recommend(query, await _current(request))


@private.post("/recommend", response_model=replies.Ranked | replies.Batch)
async def recommend_many(body: requests.ListsBody, service: Current, request: Request) -> Response:
    """One list, or a batch of requests. An unknown id gets a note, and never fails the batch."""
    if body.requests is None:
        return reply(lists.one_list(service, body))
    return reply(await lists.many_lists(service, body, request))


@private.post("/events", response_model=replies.Receipt)
async def add_events(body: requests.EventsBody, service: Current) -> Response:
    """Record what people did. When the reply comes, the events are durable and the next list counts them."""
    return reply(await writes.add_events(service, body.events))


@private.post("/impressions", response_model=replies.Receipt)
async def add_impressions(body: feedback.ImpressionsBody, service: Current) -> Response:
    """Record the lists that people saw. They are as durable as events. The reply counts items."""
    return reply(await feedback.add_impressions(service, body.impressions))


@private.post("/aliases", response_model=replies.Receipt)
async def add_aliases(body: feedback.AliasesBody, service: Current) -> Response:
    """Record logins. From then on, the events of that visit are the user's."""
    return reply(await feedback.add_aliases(service, body.aliases))


@private.post("/items", response_model=replies.RowsReceipt)
async def change_items(body: requests.ItemsBody, service: Current) -> Response:
    """Add or change catalogue rows, all or none. They are as durable as events, and the next list counts them."""
    return reply(await writes.change_rows(service, "item", body.items))


@private.post("/users", response_model=replies.RowsReceipt)
async def change_users(body: requests.UsersBody, service: Current) -> Response:
    """Add or change users' profiles, as POST /items does for items."""
    return reply(await writes.change_rows(service, "user", body.users))


@private.post("/score", response_model=replies.Scores)
async def score(body: requests.ScoreBody, service: Current, request: Request) -> Response:
    """Put given items in order for one person, or score given pairs. Items that the user has are scored too."""
    if body.pairs is None:
        return reply(scores.in_order(service.engine, body))
    return reply(await scores.of_pairs(service.engine, body, request))


@private.get("/similar", response_model=replies.Ranked)
async def similar(query: Annotated[requests.SimilarQuery, Query()], service: Current) -> Response:
    """The items most like this one."""
    return reply(lists.similar(service, query))


@private.get("/audience", response_model=replies.Ranked)
async def audience(query: Annotated[requests.AudienceQuery, Query()], service: Current, request: Request) -> Response:
    """The users most likely to want this item. It scores every user, so it is for campaigns and not for pages."""
    return reply(await lists.audience(service, query, request))


@private.get("/history", response_model=replies.History)
async def history(query: Annotated[requests.HistoryQuery, Query()], service: Current) -> Response:
    """The events that a request at this time sees, live ones included."""
    return reply(lookups.history(service.engine, query))


@private.get("/search", response_model=replies.Found)
async def search(query: Annotated[requests.SearchQuery, Query()], service: Current) -> Response:
    """Users or items by part of their id or title, the most active first."""
    return reply(await asyncio.to_thread(lookups.search, service.engine, query))


@private.get("/items", response_model=replies.CatalogueRows)
async def items(query: Annotated[requests.RowsQuery, Query()], service: Current) -> Response:
    """Items' catalogue rows as they stand, live changes included."""
    return reply(lookups.rows(service.engine, "item", query.id))


@private.get("/users", response_model=replies.CatalogueRows)
async def users(query: Annotated[requests.RowsQuery, Query()], service: Current) -> Response:
    """Users' profiles as they stand, live changes included."""
    return reply(lookups.rows(service.engine, "user", query.id))


@public.get("/health", response_model=replies.Health)
async def health(request: Request) -> Response:
    """What is being served, and anything that is wrong. A degraded server still answers."""
    if not request.scope["trusted"]:
        return reply(lookups.status(request.app.state.service))
    return reply(lookups.health(await _current(request)))


@private.get("/outcomes", response_model=replies.Outcomes)
async def outcomes(query: Annotated[requests.OutcomesQuery, Query()], service: Current, request: Request) -> Response:
    """What each variant's users bought and clicked, with intervals. It reads the whole store, so it may take long."""
    window = parse_duration(query.window, "window")
    async with request.app.state.reading_outcomes:
        await give_way(request)
        return reply(await read_outcomes(service.settings.store, service.engine.artifact.dataset.feedback, window))


@private.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(request.app.state.metrics.text(), media_type=CONTENT_TYPE_LATEST)
