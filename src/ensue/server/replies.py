"""What replies hold, for OpenAPI. Routes write plain dictionaries, which a test holds to these."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ensue.data.catalogue import Kind
from ensue.data.events import Side
from ensue.data.query import Strict

Reply = Annotated[
    float | None, Field(description="For one-way actions: the probability of a yes. Null for a pair in contact.")
]


class Named(Strict):
    id: str
    title: str | None = None


class Entry(Named):
    score: float
    reply: Reply = None
    propensity: float | None = Field(None, description="With explore: the probability of this item in this place.")
    reasons: list[str] | None = None
    facts: list[dict[str, Any]] | None = Field(None, description="Each reason as data: its kind, item and figure.")


class Ranked(Strict):
    items: list[Entry] = Field(description="Best first.")
    notes: list[str] | None = None
    at: str = Field(description="The time that the list was made for.")
    list_id: str = Field(description="An event that this list leads to can name it.")
    model_version: str = Field(description="The same for every copy of one model file.")
    variant: str = Field(description="main, or the name of the user's variant.")
    placement: str | None = Field(None, description="The one that the request named.")


class Batch(Strict):
    results: list[Ranked] = Field(description="In the order of the requests.")


class ScoredEntry(Named):
    score: float | None = Field(description="Null for an unknown id.")
    reply: Reply = None


class ScoredPair(Strict):
    user: str
    item: str
    score: float | None = Field(description="Null for an unknown item.")
    reply: Reply = None


class Scores(Strict):
    items: list[ScoredEntry] | None = Field(None, description="For items: all of them, best first.")
    pairs: list[ScoredPair] | None = Field(None, description="For pairs: all of them, in the order given.")
    notes: list[str] | None = None
    model_version: str


class PastEvent(Named):
    time: str
    type: str | None = None
    value: float | None = None
    quantity: float | None = None  # only of a return
    context: dict[str, str] | None = None
    visitor: str | None = Field(None, description="The id that it came under, until an update makes it the user's own.")
    actor: Side | None = None  # only where two populations act


class History(Strict):
    events: list[PastEvent] = Field(description="The newest k after the offset, oldest first.")
    total: int
    at: str = Field(description="The time up to which events are seen.")


class Found(Strict):
    items: list[Named]


class CatalogueRow(Named):
    columns: dict[str, Any] = Field(description="Without blanks and vectors.")


class CatalogueRows(Strict):
    items: list[CatalogueRow]
    notes: list[str] | None = None


class Receipt(Strict):
    accepted: int = Field(description="Those that are now stored and in the lists.")
    duplicates: int = Field(description="Those that were counted before.")
    notes: list[str] | None = None


class RowsReceipt(Strict):
    accepted: int = Field(description="Rows that are now stored and in the lists.")
    notes: list[str] | None = None


class Outcomes(Strict):
    window_seconds: float
    variants: list[dict[str, Any]] = Field(description="As from ensue outcomes --json.")
    notes: list[str]


class Health(Strict):
    """With an API key set, a caller without it sees the status alone."""

    status: Literal["ok", "degraded"]
    problem: str | None = None
    model: str | None = None
    model_version: str | None = None
    revision: str | None = Field(None, description="Changes with a model, and with the live data that it counts.")
    variants: dict[str, float] | None = Field(None, description="Each one's percentage of the users.")
    placements: list[str] | None = Field(None, description="The tables of the placements file.")
    loads: int | None = Field(None, description="1, and 1 more for each replaced model file that this process loaded.")
    sides: list[Side] | None = Field(None, description="Who may ask.")
    side_names: dict[Side, str] | None = Field(None, description="The log's own names for its two columns of ids.")
    clock: bool | None = None
    repeats: bool | None = Field(None, description="Whether what a user has may be offered again.")
    reciprocal: bool | None = Field(None, description="Whether an event is one party's action.")
    reply_within: float | None = Field(None, description="How long such an action waits for its answer, in seconds.")
    actors: bool | None = Field(None, description="Whether items act too, so that an event takes an actor.")
    types: list[str] | None = None
    targets: list[str] | None = None
    has_values: bool | None = None
    context: dict[str, list[str]] | None = Field(None, description="The columns of context, and their values.")
    min_value: float | None = None
    columns: dict[Side, dict[str, Kind]] | None = Field(None, description="The catalogues' columns, and their kinds.")
    conditions: dict[Side, list[str]] | None = Field(None, description="Examples for filter and boost.")
    users: int | None = None
    items: int | None = None
    events: int | None = Field(None, description="The model file's and the live ones.")
    live_events: int | None = Field(None, description="Those that the model file does not hold.")
    first: str | None = None
    last: str | None = None


class Refusal(Strict):
    error: str = Field(description="The cause and the remedy.")
