"""What the latest actions say of people with these two profiles. Neither needs an event of their own."""

from dataclasses import dataclass

import numpy as np

from ensue.data.actions import Kind
from ensue.data.attributes import Attributes, rows_of
from ensue.data.contacts import Contacts
from ensue.data.events import Side, other
from ensue.data.past import Past
from ensue.features.base import CandidateBatch
from ensue.features.replies import ActionFeature
from ensue.retrieval.base import Setup
from ensue.retrieval.people import People

# Each has a kind of mark, and the kind of those among them that are positive.
_SOURCES: dict[str, tuple[Kind, Kind]] = {
    "contacts": ("sent, decided", "sent, accepted"),
    "own side's actions": ("made", "chose"),
    "other side's actions": ("got", "chosen"),
}
_COLUMNS = ("positive with their like", "positive with own like", "such pairs meet", "positive in such pairs")
_LATEST = 5000  # marks of each source
_TRUSTED = 100  # with so many, a column has half of its size


def _vectors(attributes: Attributes, codes: np.ndarray) -> np.ndarray:
    if attributes.vectors is None:
        return np.zeros((*codes.shape, 1), dtype=np.float32)
    return rows_of(attributes.vectors, codes).astype(np.float32)


def _dot(vectors: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[requests, n], from [requests, n, width] and [requests, width]."""
    return (vectors @ directions[..., None])[..., 0]


class _Population:
    """The profiles on one side of some contacts. `weights` [requests, contacts] say which each request sees."""

    def __init__(self, vectors: np.ndarray, weights: np.ndarray) -> None:
        self._vectors = vectors
        self._shares = weights / np.maximum(weights.sum(1, keepdims=True), 1)
        self._mean = self._shares @ vectors

    def similarities(self, own: np.ndarray) -> np.ndarray:
        """[requests, contacts]: with each request's own profile, beyond what everyone shares."""
        return self._along(own - self._mean)

    def standing(self, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """How far `vectors` [requests, n, width] lean toward the contacts with high weights, in standard deviations."""
        direction = weights @ self._vectors - weights.sum(1, keepdims=True) * self._mean
        variance = (self._shares * self._along(direction) ** 2).sum(1, keepdims=True)
        standing = (_dot(vectors, direction) - _dot(self._mean[:, None], direction)) / np.sqrt(variance.clip(1e-6))
        return standing.clip(-5, 5) * vectors.any(2)

    def _along(self, directions: np.ndarray) -> np.ndarray:
        return directions @ self._vectors.T - _dot(self._mean[:, None], directions)


class Profiles(ActionFeature):
    name = "profiles"
    columns = tuple(f"{source}: {column}" for source in _SOURCES for column in _COLUMNS)

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        task = setup.task
        return task.feedback.reciprocal and bool(task.user_features or task.item_features)

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        past = batch.past
        values = np.zeros((len(past), len(self.columns), candidates.shape[1]), dtype=np.float32)
        # Requests that are near in time share most of their marks.
        periods = past.timeline.base.horizon(people.now) // _LATEST
        for period in np.unique(periods):
            rows = np.flatnonzero(periods == period)
            own = _vectors(past.user_attributes, past.user[rows])
            theirs = _vectors(past.item_attributes, batch.items[rows])
            outcomes = (
                _Outcomes.of(people.contacts, past.side, kinds, people.now[rows]) for kinds in _SOURCES.values()
            )
            values[rows] = np.concatenate([each.columns(past, own, theirs) for each in outcomes], axis=1)
        return values


class ProfileSimilarity(ActionFeature):
    """Only one population has its profiles in one space."""

    name = "profile similarity"
    columns = ("cosine",)

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.feedback.one_population and bool(setup.task.user_features)

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        own = _vectors(batch.past.user_attributes, batch.past.user)
        return _dot(_vectors(batch.past.item_attributes, batch.items), own)[:, None]


@dataclass(frozen=True)
class _Outcomes:
    """Marks between the two sides. The weights [requests, marks] count those within each request's period."""

    own: np.ndarray  # codes on the side that asks
    theirs: np.ndarray
    every: np.ndarray
    positive: np.ndarray

    @classmethod
    def of(cls, contacts: Contacts, side: Side, kinds: tuple[Kind, Kind], now: np.ndarray) -> "_Outcomes":
        since = contacts.start_of_latest(kinds[0], now, _LATEST)
        parts = [np.zeros((5, 0), dtype=np.int64)]
        for number, kind in enumerate(kinds):
            for sign, marks in contacts.marks(kind):
                rows = slice(*marks.horizon(np.array([since.min(), now.max()])))
                own = contacts.codes(side, marks.user[rows])
                theirs = contacts.codes(other(side), marks.item[rows])
                parts.append(np.stack(np.broadcast_arrays(own, theirs, marks.time[rows], sign, number))[:, own >= 0])
        own, theirs, time, signs, is_positive = np.concatenate(parts, axis=1)
        weights = ((since[:, None] <= time) & (time < now[:, None])) * signs.astype(np.float32)
        return cls(own, theirs, weights * (is_positive == 0), weights * (is_positive == 1))

    def columns(self, past: Past, own: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """[requests, _COLUMNS, n], for the profiles `own` [requests, width] and `theirs` [requests, n, width]."""
        count = self.every.sum(1, keepdims=True)
        surprise = self.positive - self.every * self.positive.sum(1, keepdims=True) / np.maximum(count, 1)
        own_side = _Population(_vectors(past.user_attributes, self.own), self.every)
        their_side = _Population(_vectors(past.item_attributes, self.theirs), self.every)
        alike = own_side.similarities(own) * own.any(1, keepdims=True)
        columns = [
            their_side.standing(theirs, surprise),
            np.broadcast_to(own_side.standing(own[:, None], surprise), theirs.shape[:2]),
            their_side.standing(theirs, self.every * alike),
            their_side.standing(theirs, surprise * alike),
        ]
        return np.stack(columns, axis=1) * (count / (count + _TRUSTED))[..., None]
