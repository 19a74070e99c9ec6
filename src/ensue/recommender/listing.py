"""Many requests as rows of query, user, item, rank and score, a bounded chunk at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensue.data.events import Side, other
from ensue.data.frames import Columns
from ensue.errors import EnsueError
from ensue.evaluation.market import exposure_gini
from ensue.ranking.market import market_lists
from ensue.ranking.ranker import Lists
from ensue.recommender.advisor import Advisor, Answer, Request, checked_k
from ensue.watcher import Watcher

_CHUNK_ROWS = 40_000
_NOTES_SHOWN = 5


@dataclass(frozen=True)
class Listing:
    """What all the lists of one call share."""

    advisor: Advisor
    watcher: Watcher
    k: int = 10
    only: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    explain: bool = False
    ahead: bool = False

    def everyone(self, side: Side, time: int | None) -> list[Request]:
        return [Request(text, time) for text in self.advisor.ids[side].texts if text]

    def lists(self, side: Side, requests: Sequence[Request], first_query: int = 0) -> Iterator[Columns]:
        size, notes = max(1, _CHUNK_ROWS // checked_k(self.k)), Counter[str]()
        for start in range(0, max(1, len(requests)), size):
            chunk = requests[start : start + size]
            answers = self.advisor.answer(side, chunk, self.k, self.only, self.exclude, self.explain, self.ahead)
            notes.update(note for answer in answers for note in answer.notes)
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
        for side in self.advisor.saved.models:
            requests = self.everyone(side, time)
            yield from self._labelled(side, self.lists(side, requests, done))
            done += len(requests)

    def market(self, time: int | None, capacity: float | Mapping[str, float] | None) -> Iterator[Columns]:
        """Both sides' lists, re-ranked together. `capacity` is one number for everyone, or numbers by id."""
        if "item" not in self.advisor.saved.models:
            raise EnsueError("--market ranks for both sides. Fit the model again with --two-sided.")
        advisor, k, sides = self.advisor, checked_k(self.k), list(self.advisor.saved.models)
        requests = {side: self.everyone(side, time) for side in sides}
        pasts = {side: advisor.past(side, requests[side], self.ahead) for side in sides}
        rankers = {side: advisor.ranker(side) for side in sides}
        room = {side: np.array([_capacity_of(each.asker, capacity) for each in requests[side]]) for side in sides}
        only, exclude = (
            None if texts is None else {side: advisor.codes(other(side), texts) for side in sides}
            for texts in (self.only, self.exclude)
        )
        found, done = market_lists(rankers, pasts, k, room, only=only, exclude=exclude), 0
        for side in sides:
            before, after = (
                exposure_gini(each, len(requests[other(side)]))
                for each in (rankers[side].top(pasts[side], k), found[side])
            )
            self.watcher.note(
                f"Exposure of {other(side)}s (Gini, 0 is even): {before:.2f} without the market, {after:.2f} with it."
            )
            for rows in np.array_split(np.arange(len(requests[side])), 1 + len(requests[side]) * k // _CHUNK_ROWS):
                chunk, lists = (
                    [requests[side][row] for row in rows],
                    Lists(found[side].items[rows], found[side].scores[rows]),
                )
                answers = advisor.answers(pasts[side].take(rows), chunk, lists, self.explain)
                yield from self._labelled(side, iter([self._rows(side, chunk, answers, done)]))
                done += len(chunk)

    def _labelled(self, side: Side, chunks: Iterator[Columns]) -> Iterator[Columns]:
        """Where both sides' lists share a table, `side` says who asks."""
        for chunk in chunks:
            if len(self.advisor.saved.models) > 1:
                prose = {name: chunk.pop(name) for name in ("reasons", "title") if name in chunk}
                chunk |= {"side": [side] * len(chunk["query"])} | prose
            yield chunk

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
        if self.advisor.saved.corpus.titles:
            rows["title"] = [self.advisor.title(other(side), text) for text in offered]
        return rows


def _capacity_of(text: str | None, capacity: float | Mapping[str, float] | None) -> float:
    if isinstance(capacity, Mapping):
        return capacity.get(text or "", 1.0)
    return 1.0 if capacity is None else capacity
