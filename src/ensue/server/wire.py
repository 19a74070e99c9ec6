"""Bytes in and out: checked messages from a query or a body, and JSON replies."""

import asyncio
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import parse_qs

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ensue.errors import EnsueError
from ensue.server import limits
from ensue.server.messages import Message

M = TypeVar("M", bound=Message)
_REPEATABLE = ("history", "only", "exclude")
_CLOSE = {"connection": "close"}  # the rest of the body is never read


def reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """`content` may be JSON already, as bytes."""
    return Response(content if isinstance(content, bytes) else to_json(content), status, headers, "application/json")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return reply({"error": message.encode(errors="replace").decode()}, status, headers)


def from_query(request: Request, kind: type[M]) -> M:
    try:
        given = parse_qs(request.scope["query_string"].decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise EnsueError("The query is not valid UTF-8. Percent-encode each value's UTF-8 bytes.") from None
    fields: dict[str, Any] = {}
    for name, values in given.items():
        if len(values) > 1 and name not in _REPEATABLE:
            raise EnsueError(f"{name[:40]} is given {len(values)} times. Give it once, or POST a batch.")
        fields[name] = values if name in _REPEATABLE else values[0]
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise _in_words(error) from None


async def from_body(request: Request, kind: type[M]) -> M:
    # Another site's form cannot send this type, and its script may not without a permission that is never given.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "The body must be JSON. Send the header Content-Type: application/json.")
    try:
        return kind.model_validate_json(await _bounded_body(request), strict=True)
    except ValidationError as error:
        raise _in_words(error) from None


async def _bounded_body(request: Request) -> bytearray:
    body = bytearray()
    _check_size(int(request.headers.get("content-length", 0)))
    try:
        async with asyncio.timeout(limits.MAX_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))
    except TimeoutError:
        raise HTTPException(408, f"The body took over {limits.MAX_BODY_SECONDS} s. Send it again.", _CLOSE) from None
    return body


def _check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        raise HTTPException(413, f"A body may have {limits.MAX_BODY_BYTES:,} bytes. Send smaller batches.", _CLOSE)


def _in_words(error: ValidationError) -> EnsueError:
    first = error.errors(include_url=False, include_input=False, include_context=False)[0]
    place = ".".join(str(step)[:40] for step in first["loc"]) or "The request"
    cause = "there is no such field" if first["type"] == "extra_forbidden" else first["msg"]
    return EnsueError(f"{place}: {cause.removeprefix('Value error, ')}. See /docs.")
