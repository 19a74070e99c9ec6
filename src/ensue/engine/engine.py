"""Requests in users' own ids, answered from a saved model. Python, the command line and the server all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ensue.core.clock import in_words
from ensue.core.events import Events, Side, other
from ensue.core.histories import Histories
from ensue.core.ids import UNKNOWN, Ids
from ensue.core.past import Past, Twins
from ensue.errors import EnsueError
from ensue.limits import MAX_K
from ensue.nn.tables import IdTable, by_code
from ensue.ranking.explanations import Cause, causes
from ensue.ranking.ranker import Lists, Ranker, top_k
from ensue.storage.model_file import Saved

_SIGNALS_IN_WORDS = {
    "trend": "trending now",
    "trending": "trending now",
    "popularity": "popular overall",
    "popular": "popular overall",
    "recency": "recently active",
    "repeat": "chosen before",
    "reply": "they got in touch first",
    "other side": "likely to choose them too",
    "transitions": "often follows this history",
}


@dataclass(frozen=True)
class Request:
    """One list to make: for an id, for an anonymous history (oldest first), or for an id with further history."""

    asker: str | None = None
    time: int | None = None  # by default that of the latest event
    history: Sequence[str] = ()


@dataclass(frozen=True)
class Answer:
    ids: list[str]
    scores: np.ndarray  # float32
    reasons: list[list[str]] | None = None  # for each id, in plain words
    notes: list[str] = field(default_factory=list)


def checked_k(k: int) -> int:
    if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
        raise EnsueError(f"k must be a whole number from 1 to {MAX_K:,}, not {k}.")
    return int(k)


class Engine:
    """Not safe for several threads at once."""

    def __init__(self, saved: Saved) -> None:
        self.saved, self.timeline = saved, saved.corpus.timeline()
        # Live events add ids, which must not reach the saved model.
        self.ids = {
            side: Ids(saved.corpus.ids(side).texts, saved.corpus.ids(side).integer) for side in ("user", "item")
        }
        self._next_sequence = int(saved.corpus.events.sequence.max()) + 1

    def ranker(self, side: Side) -> Ranker:
        if side not in self.saved.models:
            raise EnsueError(
                "This model makes lists for users only. To ask for an item, fit it again with --two-sided."
            )
        return Ranker(self.saved.models[side])

    def parse_time(self, value: Any) -> int:
        """A time as users write it, by the rules that the model's log was read with."""
        return self.saved.reading.parse_time(value)

    def title(self, side: Side, text: str) -> str | None:
        """Titles are the items'. A user has one only if it cannot be the title of an item that shares the id."""
        shared = side == "user" and not self.saved.corpus.same_population and self.ids["item"].encode([text])[0] >= 0
        return None if shared else self.saved.corpus.titles.get(text)

    def record(self, users: Sequence[str], items: Sequence[str], times: Sequence[int]) -> None:
        """Add events to the histories and trends, in their place by time, with no training."""
        events = Events.from_rows(self.ids["user"].add(users), self.ids["item"].add(items), times, self._next_sequence)
        self._next_sequence += len(events)
        before, self.timeline = self.timeline, self.timeline.appended(events)
        if before.twins and (before.n_users, before.n_items) != (self.timeline.n_users, self.timeline.n_items):
            self.timeline = replace(self.timeline, twins=self._grown(before.twins, [*users, *items]))

    def _grown(self, twins: Twins, texts: Sequence[str]) -> Twins:
        """With room for the new ids, and with these people linked. Nobody else is looked up again."""
        user, item = self.ids["user"].encode(texts), self.ids["item"].encode(texts)
        item_of_user, user_of_item = (
            np.pad(links, (0, len(self.ids[side]) + 1 - len(links)), constant_values=UNKNOWN)
            for side, links in (("user", twins.item_of_user), ("item", twins.user_of_item))
        )
        both = (user >= 0) & (item >= 0)
        item_of_user[user[both]], user_of_item[item[both]] = item[both], user[both]
        return Twins(item_of_user, user_of_item)

    def past(self, side: Side, requests: Sequence[Request], ahead: bool = False) -> Past:
        latest = self.timeline.latest
        time = np.array([latest if request.time is None else request.time for request in requests], dtype=np.int64)
        given = None
        if any(request.history for request in requests):
            lengths = np.array([len(request.history) for request in requests])
            items = self.ids[other(side)].encode(text for request in requests for text in request.history)
            given = Histories(lengths, items, np.repeat(time, lengths))
            given = given.where(items >= 0)
        askers = self.ids[side].encode(request.asker or "" for request in requests)
        return self.timeline.seen_from(side).live(askers, time, given, ahead)

    def codes(self, side: Side, texts: Sequence[str] | None) -> np.ndarray | None:
        """The codes of those ids that are known."""
        if texts is None:
            return None
        codes = self.ids[side].encode(texts)
        return codes[codes >= 0]

    def answer(
        self,
        side: Side,
        requests: Sequence[Request],
        k: int = 10,
        only: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        explain: bool = False,
        ahead: bool = False,
    ) -> list[Answer]:
        """`side` is who asks. With `ahead`, a request's time is when the list is made, not when it is wanted."""
        ranker, past = self.ranker(side), self.past(side, requests, ahead)
        width = min(checked_k(k), past.n_items)
        lists = ranker.top(past, width, self.codes(other(side), only), self.codes(other(side), exclude))
        return self.answers(past, requests, lists, explain)

    def answers(self, past: Past, requests: Sequence[Request], lists: Lists, explain: bool) -> list[Answer]:
        side, offered, result = past.side, self.ids[other(past.side)], []
        for row, request in enumerate(requests):
            items = lists.items[row][lists.items[row] >= 0]
            notes, reasons = [], None
            if request.asker is not None and past.user[row] < 0 and not request.history:
                notes.append(f"The {side} '{request.asker}' is unknown, so this is the list for an empty history.")
            if request.history and (offered.encode(request.history) < 0).any():
                unknown = [text for text in request.history if offered.encode([text])[0] < 0]
                notes.append(f"Unknown ids in the history were left out: {', '.join(unknown[:5])}.")
            if not len(items):
                notes.append("Nothing is left to offer after the filters and exclusions.")
            if explain:
                found = causes(self.ranker(side), past.take(np.array([row])), items)
                reasons = [self._in_words(each, other(side), int(past.time[row])) for each in found]
            result.append(Answer(offered.decode(items), lists.scores[row, : len(items)], reasons, notes))
        return result

    @torch.no_grad()
    def similar(self, item: str, k: int = 10) -> Answer:
        """The items with the nearest embeddings; from a model without any, the list for that item as a history."""
        code, model = int(self.ids["item"].encode([item])[0]), self.saved.models["user"]
        if code < 0:
            raise EnsueError(f"The item '{item}' is unknown. Give an id from the log.")
        tables = (each for each in model.modules() if isinstance(each, IdTable) and each.side == "item")
        table = next((each for each in tables if each.embedding_dim > 1 and code < each.num_embeddings - 1), None)
        if table is None:
            return self.answer("user", [Request(history=[item])], k, exclude=[item])[0]
        unit = model.memo(
            "unit items", lambda: torch.nn.functional.normalize(table.weight - table.weight.mean(0)).cpu()
        )
        scores = by_code(unit[code + 1 : code + 2] @ unit.T, len(unit) - 1)
        scores[0, [code, *self.timeline.erased_items]] = -torch.inf
        lists = top_k(scores, min(checked_k(k), len(unit)))
        found = lists.items[0] >= 0
        return Answer(self.ids["item"].decode(lists.items[0, found]), lists.scores[0, found])

    def _in_words(self, found: list[Cause], side: Side, now: int) -> list[str]:
        words: list[str] = []
        for cause in found:
            if cause.signal:
                words.append(_SIGNALS_IN_WORDS.get(cause.signal, "" if words else "fits what the model has learned"))
            else:
                text, age = self.ids[side].texts[cause.item], now - cause.time
                when = f" ({in_words(age)} earlier)" if age and self.saved.corpus.clock else ""
                words.append(f"follows {self.title(side, text) or text}{when}")
        return [text for text in words if text] or ["no single cause stands out"]
