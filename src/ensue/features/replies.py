"""Features from one-way actions. None has fitted state, so the reply model can learn from the whole log.

They give no reasons, which would tell one person what another has done.
"""

import numpy as np

from ensue.data.actions import Kind
from ensue.data.clock import DAY, HOUR
from ensue.data.events import other
from ensue.features.base import CandidateBatch, Feature
from ensue.features.matches import log_seconds
from ensue.retrieval.base import NEXT, REPLY, Setup
from ensue.retrieval.people import People

_WINDOWS = {"2h": 2 * HOUR, "2d": 2 * DAY, "30d": 30 * DAY}
_LATELY = 30 * DAY
_MARKET_CONTACTS = 500  # the latest decided ones, which show how things stand
_LATEST_PARTNERS = 10
_PERSON_COLUMNS = (
    "received",
    "accepts",
    "accepts lately",
    "sent",
    "is accepted",
    "is accepted lately",
    "refuses",
    "is refused",
    "is refused lately",
    "waiting for them",
    "never acted",
    "age of last action",
    "age of last approach",
    *(f"{what} in {window}" for what in ("actions", "approaches") for window in _WINDOWS),
)


def _log_odds(yes: np.ndarray, decided: np.ndarray) -> np.ndarray:
    return np.log((yes + 1) / (np.maximum(decided - yes, 0) + 1))


def _describe(people: People, subjects: np.ndarray) -> np.ndarray:
    """[requests, _PERSON_COLUMNS, n] for `subjects` [requests, n]."""
    contacts = people.contacts
    counts: dict[tuple[Kind, int], np.ndarray] = {}

    def before(kind: Kind, age: int = 0) -> np.ndarray:
        if (kind, age) not in counts:
            counts[kind, age] = contacts.count(kind, subjects, people.now - age)
        return counts[kind, age]

    def within(kind: Kind, window: int = _LATELY) -> np.ndarray:
        return before(kind) - before(kind, window)

    def age(kind: Kind) -> np.ndarray:
        return log_seconds(people.now[:, None] - contacts.latest(kind, subjects, people.now))

    columns = [
        np.log1p(before("received")),
        _log_odds(before("received, accepted"), before("received, decided")),
        _log_odds(within("received, accepted"), within("received, decided")),
        np.log1p(before("sent")),
        _log_odds(before("sent, accepted"), before("sent, decided")),
        _log_odds(within("sent, accepted"), within("sent, decided")),
        np.log1p(before("made") - before("chose")),
        np.log1p(before("got") - before("chosen")),
        np.log1p(within("got") - within("chosen")),
        np.log1p(contacts.pending(subjects, people.now)),
        before("made") == 0,
        age("made"),
        age("got"),
        *(np.log1p(within("made", window)) for window in _WINDOWS.values()),
        *(np.log1p(within("got", window)) for window in _WINDOWS.values()),
    ]
    return np.stack(columns, axis=1, dtype=np.float32)


class ActionFeature(Feature):
    rankers = (NEXT, REPLY)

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
    """How often anyone has been accepted lately, which drifts as a market ages."""

    name = "market's answers"
    columns = ("accepted",)
    rankers = (REPLY,)

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        def total(kind: Kind) -> np.ndarray:
            spans = (sign * (marks.horizon(people.now) - marks.horizon(since)) for sign, marks in contacts.marks(kind))
            return sum(spans, np.zeros(len(since)))

        contacts = people.contacts
        since = contacts.start_of_latest("sent", people.now, _MARKET_CONTACTS)
        return _log_odds(total("sent, accepted"), total("sent, decided"))[:, None, None]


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
