"""The application, put together."""

from functools import partial
from importlib.resources import files

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp

from ensue.errors import EnsueError
from ensue.server.description import describe
from ensue.server.guard import Access, Guard
from ensue.server.metrics import Timed, registry_of
from ensue.server.routes import routes_of
from ensue.server.service import Service
from ensue.server.wire import refusal
from ensue.storage.live import StoreError

_KINDS = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_NAMES = {f"/{file.name}": file.name for file in (files("ensue.server") / "static").iterdir()}
_NAMES |= {"/": "page.html", "/docs": "docs.html"}
_FILES = {path: (name, _KINDS[name.rpartition(".")[2]]) for path, name in _NAMES.items()}
_PUBLIC = frozenset([*_FILES, "/openapi.json", "/health"])  # these hold nobody's data
_FILE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def make_app(service: Service, access: Access) -> ASGIApp:
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False, lifespan=lambda _: service.running())
    registry = registry_of(service)
    routes = routes_of(service, registry)
    # Plain routes skip FastAPI's own argument handling, which costs about as much as scoring a small model.
    for route in routes:
        app.add_route(route.path, route.respond, [route.method])
    for path, (name, kind) in _FILES.items():
        app.add_route(path, partial(_file, (files("ensue.server") / "static" / name).read_bytes(), kind))
    description = describe(routes, _PUBLIC, keyed=bool(access.key))
    app.openapi = lambda: description  # type: ignore[method-assign]
    for error in (EnsueError, HTTPException, ClientDisconnect):
        app.add_exception_handler(error, _refused)
    return Timed(Guard(app, access, _PUBLIC), registry, _PUBLIC | {route.path for route in routes})


async def _file(content: bytes, kind: str, request: Request) -> Response:
    return Response(content, headers=_FILE_HEADERS, media_type=kind)


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        pointer = ". /docs lists the routes." if error.status_code in (404, 405) else ""
        return refusal(error.status_code, error.detail + pointer, error.headers)
    return refusal(503 if isinstance(error, StoreError) else 422, str(error))
