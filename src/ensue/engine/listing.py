"""Many requests as rows of query, user, item, rank and score, a bounded chunk at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensue.core.events import Side, other
from ensue.engine.engine import Answer, Engine, Request, checked_k
from ensue.errors import EnsueError
from ensue.evaluation.market import exposure_gini
from ensue.io.frames import Columns
from ensue.ranking.market import market_lists
from ensue.ranking.ranker import Lists
from ensue.watcher import Watcher

_CHUNK_ROWS = 40_000
_NOTES_SHOWN = 5


@dataclass(frozen=True)
class Listing:
    """What all the lists of one call share."""

    engine: Engine
    watcher: Watcher
    k: int = 10
    only: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    explain: bool = False
    ahead: bool = False

    def everyone(self, side: Side, time: int | None) -> list[Request]:
        return [Request(text, time) for text in self.engine.ids[side].texts if text]

    def lists(self, side: Side, requests: Sequence[Request], first_query: int = 0) -> Iterator[Columns]:
        size, notes = max(1, _CHUNK_ROWS // checked_k(self.k)), dict[str, None]()
        for start in range(0, max(1, len(requests)), size):
            chunk = requests[start : start + size]
            answers = self.engine.answer(side, chunk, self.k, self.only, self.exclude, self.explain, self.ahead)
            notes |= dict.fromkeys(note for answer in answers for note in answer.notes)
            yield self._rows(side, chunk, answers, first_query + start)
            if len(requests) > size:
                self.watcher.progress(f"lists for {side}s", (start + len(chunk)) / len(requests))
        for note in list(notes)[:_NOTES_SHOWN]:
            self.watcher.note(note)
        if len(notes) > _NOTES_SHOWN:
            self.watcher.note(f"There are {len(notes) - _NOTES_SHOWN:,} more notes like these.")

    def both_sides(self, time: int | None) -> Iterator[Columns]:
        """A list for every user and then, from a two-sided model, for every item."""
        done = 0
        self._note_shared([*(self.only or ()), *(self.exclude or ())])
        for side in self.engine.saved.models:
            requests = self.everyone(side, time)
            for chunk in replace(self, only=self._only_for(side)).lists(side, requests, done):
                yield self._labelled(side, chunk)
            done += len(requests)

    def market(self, time: int | None, capacity: float | Mapping[str, float] | None) -> Iterator[Columns]:
        """Both sides' lists, re-ranked together. `capacity` is one number for everyone, or numbers by id."""
        if "item" not in self.engine.saved.models:
            raise EnsueError("--market ranks for both sides. Fit the model again with --two-sided.")
        engine, k, sides = self.engine, checked_k(self.k), list(self.engine.saved.models)
        by_id = capacity if isinstance(capacity, Mapping) else {}
        self._note_shared([*(self.only or ()), *(self.exclude or ()), *by_id])
        if by_id and not any(self._names_any(side, by_id) for side in sides):
            raise EnsueError("The capacities name nobody whom the model knows. Give ids from the log.")
        requests = {side: self.everyone(side, time) for side in sides}
        pasts = {side: engine.past(side, requests[side], self.ahead) for side in sides}
        rankers = {side: engine.ranker(side) for side in sides}
        room = {side: np.array([_capacity_of(each.asker, capacity) for each in requests[side]]) for side in sides}
        only = self._codes({side: self._only_for(side) for side in sides})
        exclude = self._codes(dict.fromkeys(sides, self.exclude))
        k = min(k, max(map(len, requests.values())))
        found, done = market_lists(rankers, pasts, k, room, only=only, exclude=exclude), 0
        for side in sides:
            plain = rankers[side].top(pasts[side], k, only.get(side), exclude.get(side))
            before, after = (exposure_gini(each, len(requests[other(side)])) for each in (plain, found[side]))
            self.watcher.note(
                f"Exposure of {other(side)}s (Gini, 0 is even): {before:.2f} without the market, {after:.2f} with it."
            )
            if empty := int((found[side].items[:, 0] < 0).sum()):
                self.watcher.note(
                    f"{empty:,} {side}s have no list: they have no capacity, or nothing is left to offer."
                )
            for rows in np.array_split(np.arange(len(requests[side])), 1 + len(requests[side]) * k // _CHUNK_ROWS):
                chunk = [requests[side][row] for row in rows]
                lists = Lists(found[side].items[rows], found[side].scores[rows])
                answers = engine.answers(pasts[side].take(rows), chunk, lists, self.explain)
                yield self._labelled(side, self._rows(side, chunk, answers, done))
                done += len(chunk)

    def _names_any(self, side: Side, texts: Iterable[str]) -> bool:
        return bool((self.engine.ids[side].encode(texts) >= 0).any())

    def _only_for(self, side: Side) -> Sequence[str] | None:
        """A file of open jobs limits the candidates' lists, and must not empty the jobs' own."""
        if self.only and len(self.engine.saved.models) > 1 and not self._names_any(other(side), self.only):
            return None if self._names_any(side, self.only) else self.only
        return self.only

    def _codes(self, texts: Mapping[Side, Sequence[str] | None]) -> dict[Side, np.ndarray]:
        codes = {side: self.engine.codes(other(side), each) for side, each in texts.items()}
        return {side: each for side, each in codes.items() if each is not None}

    def _note_shared(self, texts: Sequence[str]) -> None:
        if texts and len(self.engine.saved.models) > 1 and not self.engine.saved.corpus.same_population:
            users, items = (ids.encode(texts) >= 0 for ids in self.engine.ids.values())
            if shared := int((users & items).sum()):
                self.watcher.note(f"{shared:,} of the given ids name both a user and an item, and apply to both.")

    def _labelled(self, side: Side, chunk: Columns) -> Columns:
        """Where both sides' lists share a table, `side` says who asks."""
        if len(self.engine.saved.models) == 1:
            return chunk
        prose: Columns = {name: chunk.pop(name) for name in ("reasons", "title") if name in chunk}
        return {**chunk, "side": [side] * len(chunk["query"]), **prose}

    def _rows(self, side: Side, requests: Sequence[Request], answers: list[Answer], first_query: int) -> Columns:
        counts = np.array([len(answer.ids) for answer in answers], dtype=np.int64)
        askers: list[Any] = [
            request.asker for request, count in zip(requests, counts, strict=True) for _ in range(count)
        ]
        offered = [text for answer in answers for text in answer.ids]
        rows: Columns = {
            "query": np.repeat(np.arange(len(answers)) + first_query, counts),
            "user": askers if side == "user" else offered,
            "item": offered if side == "user" else askers,
            "rank": np.arange(len(offered)) - np.repeat(np.cumsum(counts) - counts, counts) + 1,
            "score": np.concatenate([np.zeros(0, dtype=np.float32), *(answer.scores for answer in answers)]),
        }
        if self.explain:
            rows["reasons"] = ["; ".join(reasons) for answer in answers for reasons in answer.reasons or ()]
        if self.engine.saved.corpus.titles:
            rows["title"] = [self.engine.title(other(side), text) for text in offered]
        return rows


def _capacity_of(text: str | None, capacity: float | Mapping[str, float] | None) -> float:
    if isinstance(capacity, Mapping):
        return capacity.get(text or "", 1.0)
    return 1.0 if capacity is None else capacity
