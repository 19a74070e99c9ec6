"""An example of each form of request, made of the served model's own ids and columns so that it works as it is."""

import asyncio
from copy import deepcopy
from typing import Any

from ensue.data.events import Side
from ensue.data.task import HIDE
from ensue.engine.engine import Engine
from ensue.server import lookups
from ensue.server.hints import conditions_for
from ensue.server.requests import SearchQuery
from ensue.server.service import Service

Forms = dict[str, dict[str, Any]]  # queries or bodies, by what each shows


async def with_examples(description: dict[str, Any], service: Service) -> dict[str, Any]:
    """OpenAPI has no place for an example of a whole query, so those stand under x-examples."""
    engine = service.engine
    users = await asyncio.to_thread(_most_active, engine, "user")
    items = await asyncio.to_thread(_most_active, engine, "item")
    if not users or not items:  # all are erased
        return description
    description = deepcopy(description)
    paths = description["paths"]
    for path, forms in _queries(engine, users[0], items).items():
        paths[path]["get"]["x-examples"] = _described(forms)
    for path, forms in (_questions(service, users, items) | _writes(engine, users[0], items)).items():
        paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"] = _described(forms)
    return description


def _most_active(engine: Engine, side: Side) -> list[str]:
    return [entry["id"] for entry in lookups.search(engine, SearchQuery(side=side, text="", k=2))["items"]]


def _described(forms: Forms) -> Forms:
    return {name: {"value": fields} for name, fields in forms.items()}


def _queries(engine: Engine, user: str, items: list[str]) -> dict[str, Forms]:
    item = items[0]
    lists: Forms = {"For a user": {"user": user, "k": 3}, "For a history": {"history": items, "k": 3}}
    histories: Forms = {"A user's": {"user": user, "k": 3}}
    if "item" in engine.artifact.models:
        lists["For the second side"] = {"item": item, "k": 3}
        histories["The second side's"] = {"item": item, "k": 3}
    rules: dict[str, Any] = {}
    if conditions := conditions_for(engine.catalogue("item")):
        rules |= {"filter": conditions[-1], "boost": f"{conditions[0]} 1.5"}
    if column := _category(engine):
        rules["max_per"] = f"{column}=2"
    if rules:
        lists["With rules"] = {"user": user, **rules}
    return {
        "/recommend": lists,
        "/similar": {"Three items": {"item": item, "k": 3}},
        "/audience": {"Users who do not have it yet": {"item": item, "k": 3, "max_repeats": 0}},
        "/history": histories,
        "/search": {"By part of an id": {"side": "item", "text": item[:3], "k": 3}},
        "/items": {"Several rows": {"id": items}},
        "/users": {"One row": {"id": user}},
        "/outcomes": {"Once --log-lists has stored some lists": {"window": "1d"}},
        "/health": {"Now": {}},
        "/metrics": {"Now": {}},
    }


def _questions(service: Service, users: list[str], items: list[str]) -> dict[str, Forms]:
    engine = service.engine
    feedback = engine.artifact.dataset.feedback
    for_user = {"user": users[0], "k": 3}
    lists: Forms = {
        "With reasons": for_user | {"explain": True},
        "A batch": {"requests": [*({"user": user} for user in users), {"history": items}], "k": 3},
        "For a history of ids and events": {"history": [items[0], {"item": items[-1], "type": HIDE}], "k": 3},
        "For a cart": {"basket": items, "k": 3},
        "The next page, without an item": for_user | {"offset": 3, "exclude": items[:1]},
        "With exploration": for_user | {"explore": 0.1},
    }
    if conditions := conditions_for(engine.catalogue("item")):
        lists["With a filter and a boost"] = for_user | {"filter": conditions[-1], "boost": {conditions[0]: 1.5}}
    if column := _category(engine):
        lists["With a cap"] = for_user | {"max_per": {column: 1}}
    if context := {column.name: column.values[0] for column in feedback.context if column.values}:
        lists["With context"] = for_user | {"context": context}
    if placements := list(service.settings.placements.tables):
        lists["For a placement"] = for_user | {"placement": placements[-1]}
    if feedback.reciprocal:
        lists["Who waits for an answer"] = for_user | {"inbox": True}
    scores: Forms = {
        "Items in order": {"user": users[0], "items": items},
        "Pairs": {"pairs": [{"user": user, "item": items[0]} for user in users]},
    }
    return {"/recommend": lists, "/score": scores}


def _writes(engine: Engine, user: str, items: list[str]) -> dict[str, Forms]:
    dataset = engine.artifact.dataset
    event = {"user": user, "item": next((item for item in items if item != user), items[0])}
    events: Forms = {
        "Stores an event of this user": {"events": [event]},
        "Hides the item from this user": {"events": [event | {"type": HIDE}]},
    }
    if dataset.feedback.has_actors:
        events["Stores an action of the second side"] = {"events": [event | {"actor": "item"}]}
    writes = {
        "/events": events,
        "/items": _same_row(engine, "item", items[0]),
        "/users": _same_row(engine, "user", user),
    }
    if dataset.clock:  # without one, these two routes take nothing
        shown = {"user": user, "items": items, "time": "now"}
        writes["/impressions"] = {"Stores that this user saw a list": {"impressions": [shown]}}
        writes["/aliases"] = {'Put each login in the list, as {"visitor": ID, "user": ID}': {"aliases": []}}
    return writes


def _same_row(engine: Engine, side: Side, text: str) -> Forms:
    cells = [cell for row in lookups.rows(engine, side, [text])["items"] for cell in row["columns"].items()]
    shortest = sorted(cells, key=lambda cell: len(str(cell[1])))[:1]
    name = "Sets a column to the value that it has" if cells else "Put the columns to set beside the id"
    return {name: {f"{side}s": [{"id": text, **dict(shortest)}]}}


def _category(engine: Engine) -> str | None:
    """The column that suits a cap best."""
    catalogue = engine.catalogue("item")
    kinds = {name: column.kind for name, column in catalogue.columns.items()} if catalogue else {}
    return min(engine.columns["item"].names, key=lambda name: kinds[name] != "category", default=None)
