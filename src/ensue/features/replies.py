"""Features from one-way actions. None has fitted state, so the reply model can learn from the whole log.

They give no reasons, which would tell one person what another has done.
"""

from typing import ClassVar

import numpy as np

from ensue.data.actions import Kind
from ensue.data.clock import DAY, EARLIEST, HOUR, MINUTE
from ensue.data.contacts import Contacts
from ensue.data.events import other
from ensue.features.base import CandidateBatch, Feature
from ensue.features.matches import log_seconds
from ensue.retrieval.base import NEXT, REPLY, Setup
from ensue.retrieval.people import People

_WINDOWS = {"10m": 10 * MINUTE, "2h": 2 * HOUR, "2d": 2 * DAY, "30d": 30 * DAY}
_LATELY = 30 * DAY
_MARKET_CONTACTS = (100, 500)  # the latest so many show how things stand
_LATEST_PARTNERS = 10
_LATEST_OUTCOMES = 5
_NO_STEP = 12.0  # in place of the log of the steps back, where there was no such action
_PERSON_COLUMNS = (
    *(
        f"{way}: {column}"
        for way in ("received", "sent")
        for column in ("count", "accepted", "accepted lately", "accepted of the latest", "undecided")
    ),
    "refuses",
    "is refused",
    "is refused lately",
    "waiting for them",
    "never acted",
    "approaches since last action",
    "share of actions that open",
    *(f"{what} {column}" for what in ("action", "approach") for column in ("age", "steps back", *_WINDOWS)),
)


def _log_odds(yes: np.ndarray, decided: np.ndarray) -> np.ndarray:
    return np.log((yes + 1) / (np.maximum(decided - yes, 0) + 1))


class _Records:
    """What `people` [requests, n] have done and met, up to each request's `now`."""

    def __init__(self, contacts: Contacts, people: np.ndarray, now: np.ndarray) -> None:
        self._contacts = contacts
        self._people = people
        self._now = now[:, None]
        self._totals: dict[Kind, np.ndarray] = {}

    def columns(self) -> list[np.ndarray]:
        """As in _PERSON_COLUMNS."""
        total = self._total
        acted_at = self._start("made", 1)
        return [
            *self._outcomes("received", "received, decided", "received, accepted"),
            *self._outcomes("sent", "sent, decided", "sent, accepted"),
            np.log1p(total("made") - total("chose")),
            np.log1p(total("got") - total("chosen")),
            np.log1p(self._within("got") - self._within("chosen")),
            np.log1p(total("wait starts") - total("wait ends")),
            total("made") == 0,
            np.log1p(self._since("got", acted_at)),
            _log_odds(total("sent"), total("sent") + total("received, accepted")),
            *self._activity("made", acted_at),
            *self._activity("got", self._start("got", 1)),
        ]

    def _outcomes(self, every: Kind, decided: Kind, accepted: Kind) -> list[np.ndarray]:
        start = self._start(every, _LATEST_OUTCOMES)
        return [
            np.log1p(self._total(every)),
            _log_odds(self._total(accepted), self._total(decided)),
            _log_odds(self._within(accepted), self._within(decided)),
            _log_odds(self._since(accepted, start), self._since(every, start)),
            np.log1p(self._total(every) - self._total(decided)),
        ]

    def _activity(self, kind: Kind, latest: np.ndarray) -> list[np.ndarray]:
        """An age in everyone's actions means the same in a market's busy and quiet seasons."""
        steps_back = self._contacts.total("made", self._now) - self._contacts.total("made", latest)
        counts = [np.log1p(self._within(kind, window)) for window in _WINDOWS.values()]
        return [log_seconds(self._now - latest), np.where(latest > EARLIEST, np.log1p(steps_back), _NO_STEP), *counts]

    def _start(self, kind: Kind, count: int) -> np.ndarray:
        return self._contacts.start_of_own(kind, self._people, self._now[:, 0], count)

    def _total(self, kind: Kind) -> np.ndarray:
        if kind not in self._totals:
            self._totals[kind] = self._contacts.count(kind, self._people, self._now)
        return self._totals[kind]

    def _since(self, kind: Kind, start: np.ndarray) -> np.ndarray:
        return self._total(kind) - self._contacts.count(kind, self._people, start)

    def _within(self, kind: Kind, window: int = _LATELY) -> np.ndarray:
        return self._since(kind, self._now - window)


def _describe(people: People, subjects: np.ndarray) -> np.ndarray:
    """[requests, _PERSON_COLUMNS, n] for `subjects` [requests, n]."""
    return np.stack(_Records(people.contacts, subjects, people.now).columns(), axis=1, dtype=np.float32)


class ActionFeature(Feature):
    rankers: ClassVar[tuple[str, ...]] = (NEXT, REPLY)

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.feedback.reciprocal

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        """Both rankers read the same values."""
        people = People.of(batch.requests, self.setup.task)
        candidates = people.contacts.people(other(batch.past.side), batch.items)
        key = self.name, batch.items.tobytes()
        out[:] = batch.requests.once(key, lambda: self.values(batch, people, candidates))

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        """What `out` is filled with. It may leave an axis to be broadcast."""
        raise NotImplementedError


class Answers(ActionFeature):
    """How often the candidate answers and is answered, how lately they were active, and who waits for them."""

    name = "answers"
    columns = _PERSON_COLUMNS

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        return _describe(people, candidates)


class OwnAnswers(ActionFeature):
    """The same of the query user."""

    name = "own answers"
    columns = _PERSON_COLUMNS
    rankers = (REPLY,)

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        return _describe(people, people.user[:, None])


class MarketAnswers(ActionFeature):
    """How often anyone has been accepted lately, and at what pace contacts are made. Both drift."""

    name = "market's answers"
    columns = tuple(f"{column} of {count}" for count in _MARKET_CONTACTS for column in ("accepted", "span"))
    rankers = (REPLY,)

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        contacts = people.contacts
        kinds: tuple[Kind, Kind] = ("sent, accepted", "sent")
        opening = batch.past.timeline.base.time[0]
        columns = []
        for count in _MARKET_CONTACTS:
            since = contacts.start_of_latest("sent", people.now, count)
            accepted, sent = (contacts.total(kind, people.now) - contacts.total(kind, since) for kind in kinds)
            columns += [_log_odds(accepted, sent), log_seconds(people.now - since.clip(min=opening))]
        return np.stack(columns, axis=1)[..., None]


class SharedContacts(ActionFeature):
    name = "shared contacts"
    columns = ("count", "closeness")

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.feedback.one_population

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        neighbours = people.neighbours(batch.requests)
        rows = np.arange(len(candidates))[:, None]
        shared = neighbours.at(neighbours.shared, rows, candidates)
        closeness = neighbours.at(neighbours.closeness, rows, candidates)
        return np.stack([np.log1p(shared), np.log(closeness + 0.01)], axis=1)


class SequenceMatch(ActionFeature):
    """ReSeq's match of the two sequences: how close the query user is to those whom the candidate chose last."""

    name = "sequence match"
    columns = ("mean", "greatest")

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        neighbours = people.neighbours(batch.requests)
        rows = np.arange(len(candidates)).repeat(candidates.shape[1])
        chosen = people.contacts.partners("chose", candidates.ravel(), people.now[rows], _LATEST_PARTNERS)
        closeness = neighbours.at(neighbours.closeness, rows[chosen.rows], chosen.items)
        mean = np.bincount(chosen.rows, closeness, len(rows)) / (chosen.lengths + 1)
        greatest = np.zeros(len(rows))
        np.maximum.at(greatest, chosen.rows, closeness)
        return np.log(np.stack([mean.reshape(candidates.shape), greatest.reshape(candidates.shape)], axis=1) + 0.01)
