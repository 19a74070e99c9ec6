"""The OpenAPI description, made from the routes and their messages."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic.json_schema import models_json_schema

from ensue.server.messages import Problem
from ensue.server.routes import Route
from ensue.version import __version__

_SCHEMAS = "#/components/schemas/"
_REFUSALS = {
    "401": "The API key is missing or wrong.",
    "403": "The host name is not this server's, or the call comes from another website.",
    "408": "The body came too slowly.",
    "413": "The body is too large.",
    "415": "The body is not declared as JSON.",
    "422": "The request is malformed, over a limit, or cannot be met.",
    "503": "The live store cannot be written to. Try again.",
}


def describe(routes: Sequence[Route], public: Collection[str], keyed: bool) -> dict[str, Any]:
    kinds = dict.fromkeys(kind for route in routes for kind in (route.takes, *route.gives, Problem) if kind)
    _, found = models_json_schema([(kind, "validation") for kind in kinds], ref_template=_SCHEMAS + "{model}")
    paths: dict[str, Any] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = operation = _operation(route, found["$defs"])
        if keyed and route.path not in public:
            operation["security"] = [{"key": []}]
    return {
        "openapi": "3.1.0",
        "info": {"title": "Ensue", "version": __version__, "description": "What comes next for each person."},
        "paths": paths,
        "components": {"schemas": found["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, schemas: dict[str, Any]) -> dict[str, Any]:
    responses = {"200": {"description": "Done.", "content": _json(*route.gives) if route.gives else {"text/plain": {}}}}
    responses |= {status: {"description": text, "content": _json(Problem)} for status, text in _REFUSALS.items()}
    responses["400"] = {"description": "The address and headers are too long.", "content": {"text/plain": {}}}
    operation = {"operationId": route.handler.__name__, "description": route.handler.__doc__, "responses": responses}
    if route.takes is None:
        return operation
    if route.method == "POST":
        return operation | {"requestBody": {"required": True, "content": _json(route.takes)}}
    schema = schemas[route.takes.__name__]
    parameters = [
        {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": _never_null(field)}
        for name, field in schema["properties"].items()
    ]
    return operation | {"parameters": parameters}


def _json(*kinds: type) -> dict[str, Any]:
    choices = [{"$ref": _SCHEMAS + kind.__name__} for kind in kinds]
    return {"application/json": {"schema": choices[0] if len(choices) == 1 else {"anyOf": choices}}}


def _never_null(field: dict[str, Any]) -> dict[str, Any]:
    """In a query, a value is left out and not null, and an id or a time is text."""
    if "anyOf" not in field:
        return field
    return field["anyOf"][0] | {"description": field["description"]}
