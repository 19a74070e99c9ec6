"""The application, put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ensue.errors import EnsueError, as_fields
from ensue.server import routes
from ensue.server.examples import with_examples
from ensue.server.guard import Access, Guard
from ensue.server.metrics import Metrics, Timed
from ensue.server.replies import Refusal
from ensue.server.requests import FIELD_NAMES
from ensue.server.service import Service
from ensue.server.wire import in_words, refusal, reply
from ensue.storage.live import StoreError
from ensue.version import __version__

_STATIC = files("ensue.server") / "static"
_FILES = {f"/{file.name}": file.name for file in _STATIC.iterdir()} | {"/": "page.html", "/docs": "docs.html"}
_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_PUBLIC = frozenset([*_FILES, "/openapi.json", "/health"])  # these hold nobody's data
_FILE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_REFUSALS = {
    401: "The API key is missing or wrong.",
    403: "The host name is not this server's, or the call comes from another website.",
    408: "The body came too slowly.",
    413: "The body is too large.",
    415: "The body is not declared as JSON.",
    422: "The request is malformed, over a limit, or cannot be met.",
    503: "The live store cannot be written to. Try again.",
}


def make_app(service: Service, access: Access) -> ASGIApp:
    responses: dict[int | str, Any] = {
        code: {"model": Refusal, "description": text} for code, text in _REFUSALS.items()
    }
    responses[400] = {"description": "The address and headers are too long.", "content": {"text/plain": {}}}
    app = FastAPI(
        title="Ensue",
        version=__version__,
        description="What comes next for each person.",
        openapi_url=None,  # ours has examples, and FastAPI's own pages load their scripts from elsewhere
        redirect_slashes=False,
        lifespan=_running,
        responses=responses,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.metrics = service, Metrics(service)
    app.state.reading_outcomes = asyncio.Lock()  # each reading holds the store's events in memory
    # This only describes the key. Guard checks it, before a body is read.
    keyed = [Depends(HTTPBearer(scheme_name="key", auto_error=False))] if access.key else []
    app.include_router(routes.private, dependencies=keyed)
    app.include_router(routes.public)
    app.add_route("/openapi.json", _description, include_in_schema=False)
    for path, name in _FILES.items():
        if media_type := _MEDIA_TYPES.get(name.rpartition(".")[2]):
            app.add_route(path, partial(_file, (_STATIC / name).read_bytes(), media_type), include_in_schema=False)
    for error in (EnsueError, HTTPException, ClientDisconnect, ValidationError, RequestValidationError):
        app.add_exception_handler(error, _refused)
    paths = _PUBLIC | {getattr(route, "path", "") for route in routes.private.routes}
    return Timed(Guard(partial(_dispatch, app), access, _PUBLIC), app.state.metrics.registry, paths)


@asynccontextmanager
async def _running(app: FastAPI) -> AsyncIterator[None]:
    async with app.state.service.running():
        sharing = asyncio.create_task(app.state.metrics.keep_sharing())
        yield
        sharing.cancel()


async def _dispatch(app: FastAPI, scope: Scope, receive: Receive, send: Send) -> None:
    # Load balancers probe with HEAD, which FastAPI's routes lack. uvicorn leaves out the body.
    if scope.get("method") == "HEAD":
        scope = {**scope, "method": "GET"}
    if (scope.get("method"), scope.get("path")) != ("GET", "/recommend"):
        return await app(scope, receive, send)
    request = Request({**scope, "app": app})
    try:
        response = await routes.recommend_directly(request)
    except (EnsueError, ValidationError) as error:
        response = await _refused(request, error)
    await response(scope, receive, send)


async def _description(request: Request) -> Response:
    """The examples name real people, so they are only for a caller who may see those."""
    description = request.app.openapi()
    if request.scope["trusted"]:
        description = await with_examples(description, request.app.state.service)
    return reply(description)


async def _file(content: bytes, media_type: str, request: Request) -> Response:
    return Response(content, headers=_FILE_HEADERS, media_type=media_type)


async def _refused(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=404 | 405):
            return refusal(error.status_code, f"{error.detail}. /docs lists the routes.", error.headers)
        case HTTPException():
            return refusal(error.status_code, error.detail, error.headers)
        case RequestValidationError():  # its places start with "query" or "body"
            return refusal(422, in_words([each | {"loc": each["loc"][1:]} for each in error.errors()]))
        case ValidationError():
            return refusal(422, in_words(error.errors(include_url=False, include_input=False)))
        case StoreError():
            return refusal(503, str(error))
        case EnsueError():
            return refusal(422, as_fields(error.message, FIELD_NAMES))
    return refusal(422, str(error))
