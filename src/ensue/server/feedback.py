"""Posted impressions and aliases, checked in full before anything is stored."""

import time
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ensue.data.query import Context, Id, Strict, Time
from ensue.engine.engine import Engine
from ensue.engine.requests import notes_on_context
from ensue.errors import EnsueError
from ensue.server import limits
from ensue.server.lists import noted
from ensue.server.service import Service
from ensue.server.writes import event_time
from ensue.storage.live import Alias, ShownList


class Impression(Strict):
    user: Id | None = Field(None, description="Who saw it, if that is known.")
    items: list[Id] = Field(max_length=limits.MAX_K, description="What was shown, first place first.")
    time: Time = Field(description="ISO 8601, Unix time or 'now'.")
    list_id: Id | None = Field(None, description="An item counts once for each list, so a retry is harmless.")
    positions: list[Annotated[int, Field(ge=1, le=limits.MAX_OFFSET)]] | None = Field(
        None, description="Of each item. By default 1, 2, ..."
    )
    propensities: list[Annotated[float, Field(gt=0, le=1)]] | None = Field(None, description="Of each item.")
    clicked: list[Id] | None = Field(None, description="The items that were. By default the user's events tell.")
    context: Context = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for name in ("positions", "propensities"):
            if (values := getattr(self, name)) is not None and len(values) != len(self.items):
                raise ValueError(f"give as many {name} as items")
        if not set(self.clicked or ()) <= set(self.items):
            raise ValueError("what was clicked must be among the items")
        return self


class ImpressionsBody(Strict):
    impressions: list[Impression] = Field(max_length=limits.MAX_EVENTS, description="All are stored, or none.")


class Login(Strict):
    visitor: Id = Field(description="The id from before the login.")
    user: Id
    time: Time | None = Field(None, description="Of the login. By default the present.")


class AliasesBody(Strict):
    aliases: list[Login] = Field(max_length=limits.MAX_EVENTS, description="All are stored, or none.")


async def add_impressions(service: Service, impressions: Sequence[Impression]) -> dict[str, Any]:
    engine = service.engine
    times = _times(engine, impressions, "impressions")
    lists = [
        _shown_list(each, when)
        for each, when in zip(impressions, times, strict=True)
        if not engine.artifact.dataset.has_counted(when)
    ]
    accepted = await service.write(lambda store: store.append_impressions(lists))
    notes = notes_on_context(engine, [each.context for each in impressions])
    if len(lists) < len(impressions):
        notes.append("Some are no later than the file of impressions that the model has counted, and were left out.")
    return {"accepted": accepted, "duplicates": sum(len(each.items) for each in impressions) - accepted, **noted(notes)}


async def add_aliases(service: Service, logins: Sequence[Login]) -> dict[str, int]:
    times = _times(service.engine, logins, "aliases")
    aliases = [Alias(each.visitor, each.user, when) for each, when in zip(logins, times, strict=True)]
    known = service.engine.artifact.dataset.aliases
    accepted = await service.write(lambda store: store.append_aliases(aliases, known))
    return {"accepted": accepted, "duplicates": len(aliases) - accepted}


def _times(engine: Engine, rows: Sequence[Impression | Login], name: str) -> list[int]:
    if not engine.artifact.dataset.clock:
        raise EnsueError(f"The model was fitted without a clock, so it cannot place {name} among its events.")
    now = time.time_ns()
    try:
        return [
            now if each.time is None else event_time(engine, each.time, f"{name}.{row}.time", now)
            for row, each in enumerate(rows)
        ]
    except EnsueError as error:
        raise EnsueError(f"{error} Nothing was stored.") from None


def _shown_list(posted: Impression, when: int) -> ShownList:
    clicks = set(posted.clicked or ())
    clicked = None if posted.clicked is None else [int(item in clicks) for item in posted.items]
    by_item = posted.positions, posted.propensities, clicked
    return ShownList(posted.user, when, posted.list_id, posted.items, *by_item, posted.context)
