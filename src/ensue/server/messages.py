"""What requests and replies hold. These classes check the requests, and describe both in OpenAPI."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema, model_validator

from ensue.core.events import Side
from ensue.limits import MAX_ID_LENGTH
from ensue.server import limits


def _id_text(value: Any) -> str:
    text = str(value) if type(value) is int else value
    if not isinstance(text, str):
        raise ValueError("an id must be text or a whole number")
    if not text.strip(" ") or len(text) > MAX_ID_LENGTH or "\0" in text:
        raise ValueError(f"an id must have 1 to {MAX_ID_LENGTH} characters, not all of them spaces and none a NUL")
    return text


def _time_value(value: Any) -> str | float:
    if type(value) not in (str, int, float) or len(str(value)) > 100:
        raise ValueError("a time must be ISO 8601 text, a Unix time or 'now'")
    return value


Id = Annotated[
    str,
    PlainValidator(_id_text),
    WithJsonSchema({"anyOf": [{"type": "string", "minLength": 1, "maxLength": MAX_ID_LENGTH}, {"type": "integer"}]}),
]
Time = Annotated[
    str | float, PlainValidator(_time_value), WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number"}]})
]
K = Annotated[int, Field(ge=1, le=limits.MAX_K, description="How many to list.")]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Asker(Message):
    user: Id | None = Field(None, description="Who asks.")
    item: Id | None = Field(None, description="Who asks, on the second side of a two-sided model.")
    at: Time | None = Field(None, description="ISO 8601, Unix time or 'now'. By default the latest event's time.")

    @model_validator(mode="after")
    def _one_side(self) -> Self:
        if self.user is not None and self.item is not None:
            raise ValueError("give user or item, not both")
        return self

    @property
    def side(self) -> Side:
        return "user" if self.item is None else "item"


class Question(Asker):
    history: list[Id] | None = Field(
        None, max_length=limits.MAX_HISTORY, description="Oldest first: a visitor's history, or more of the asker's."
    )

    @property
    def is_blank(self) -> bool:
        return self.user is None and self.item is None and self.history is None


class ListQuery(Question):
    k: K = 10
    only: list[Id] | None = Field(None, description="Offer nothing but these.")
    exclude: list[Id] | None = Field(None, description="Never offer these.")
    explain: bool = Field(False, description="Say what raised each entry most.")
    ahead: bool = Field(False, description="The list is for later use, at an unknown time.")

    def questions(self) -> list[Question]:
        return [self]

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        questions, most = self.questions(), limits.MAX_EXPLAINED if self.explain else limits.MAX_LISTED
        if any(question.is_blank for question in questions):
            raise ValueError("say whom each list is for, with user, item or history")
        if self.explain and self.k > limits.MAX_EXPLAINED_K:
            raise ValueError(f"with explain, k may be at most {limits.MAX_EXPLAINED_K}")
        if len(questions) * self.k > most:
            raise ValueError(f"the number of requests times k may be at most {most:,}; send smaller batches")
        return self


class ListBody(ListQuery):
    requests: list[Question] | None = Field(
        None, max_length=limits.MAX_BATCH, description="A batch. The other fields are shared; at is the default time."
    )

    def questions(self) -> list[Question]:
        return [self] if self.requests is None else self.requests

    @model_validator(mode="after")
    def _one_or_many(self) -> Self:
        if self.requests is not None and not self.is_blank:
            raise ValueError("in a batch, user, item and history go inside each of the requests")
        return self


class SimilarQuery(Message):
    item: Id = Field(description="The item to compare with.")
    k: K = 10


class HistoryQuery(Asker):
    k: K = 20


class SearchQuery(Message):
    side: Side = Field("item", description="Where to look.")
    text: str = Field("", max_length=MAX_ID_LENGTH, description="Part of an id or title, in any case.")
    k: K = 20


class Event(Message):
    user: Id
    item: Id
    time: Time | None = Field(None, description="ISO 8601 or Unix time. By default the present.")
    id: Id | None = Field(None, description="The event's own id, which makes a retry harmless.")


class EventsBody(Message):
    events: list[Event] = Field(max_length=limits.MAX_EVENTS, description="All are stored, or none.")


class Named(Message):
    id: str
    title: str | None = None


class Entry(Named):
    score: float
    reasons: list[str] | None = None


class Ranked(Message):
    items: list[Entry] = Field(description="Best first.")
    notes: list[str] | None = None


class Batch(Message):
    results: list[Ranked] = Field(description="In the order of the requests.")


class Visit(Named):
    time: str


class History(Message):
    events: list[Visit] = Field(description="The newest k, oldest first.")
    total: int


class Found(Message):
    items: list[Named]


class Receipt(Message):
    accepted: int = Field(description="Events that are now on disk and in the lists.")
    duplicates: int = Field(description="Events that were counted before.")


class Health(Message):
    """With an API key set, a caller without it sees the status alone."""

    status: Literal["ok", "degraded"]
    problem: str | None = None
    model: str | None = None
    loads: int | None = Field(None, description="How many model files this process has loaded.")
    sides: list[Side] | None = Field(None, description="Who may ask.")
    clock: bool | None = None
    users: int | None = None
    items: int | None = None
    events: int | None = Field(None, description="The model file's and the live ones.")
    live_events: int | None = Field(None, description="Those that the model file does not hold.")
    first: str | None = None
    last: str | None = None


class Problem(Message):
    error: str = Field(description="The cause and the remedy.")
