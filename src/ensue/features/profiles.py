"""What the latest first contacts say of people with these two profiles. Neither needs an event of their own."""

import numpy as np

from ensue.data.actions import Kind
from ensue.data.attributes import Attributes, rows_of
from ensue.data.events import other
from ensue.data.past import Past
from ensue.features.base import CandidateBatch
from ensue.features.replies import ActionFeature
from ensue.retrieval.base import Setup
from ensue.retrieval.people import People

_CONTACTS = 3000  # the latest decided ones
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
    columns = (
        "their like accept",
        "own like are accepted",
        "own like contact their like",
        "their like accept own like",
    )

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        task = setup.task
        return task.feedback.reciprocal and bool(task.user_features or task.item_features)

    def values(self, batch: CandidateBatch, people: People, candidates: np.ndarray) -> np.ndarray:
        values = np.zeros((len(candidates), len(self.columns), candidates.shape[1]), dtype=np.float32)
        since = people.contacts.start_of_latest("sent", people.now, _CONTACTS)
        # Requests that are near in time share most of their contacts.
        periods = batch.past.timeline.base.horizon(people.now) // _CONTACTS
        for period in np.unique(periods):
            rows = np.flatnonzero(periods == period)
            values[rows] = self._of_period(batch.past, people, rows, batch.items[rows], since[rows])
        return values

    def _of_period(
        self, past: Past, people: People, rows: np.ndarray, items: np.ndarray, since: np.ndarray
    ) -> np.ndarray:
        sender, receiver, decided, accepted = _outcomes(past, people, since, people.now[rows])
        count = decided.sum(1, keepdims=True)
        surprise = accepted - decided * accepted.sum(1, keepdims=True) / np.maximum(count, 1)
        senders = _Population(_vectors(past.user_attributes, sender), decided)
        receivers = _Population(_vectors(past.item_attributes, receiver), decided)
        own = _vectors(past.user_attributes, past.user[rows])
        theirs = _vectors(past.item_attributes, items)
        alike = senders.similarities(own) * own.any(1, keepdims=True)
        columns = [
            receivers.standing(theirs, surprise),
            np.broadcast_to(senders.standing(own[:, None], surprise), items.shape),
            receivers.standing(theirs, decided * alike),
            receivers.standing(theirs, surprise * alike),
        ]
        return np.stack(columns, axis=1) * (count / (count + _TRUSTED))[..., None]


def _outcomes(past: Past, people: People, since: np.ndarray, now: np.ndarray) -> tuple[np.ndarray, ...]:
    """This side's marks of outcomes: the senders' and the receivers' codes, and two weights [requests, marks].

    The first counts each contact that was decided within a request's period, and the second each that was accepted.
    """
    contacts = people.contacts
    parts = [np.zeros((5, 0), dtype=np.int64)]
    kinds: tuple[Kind, Kind] = ("sent, decided", "sent, accepted")
    for number, kind in enumerate(kinds):
        for sign, marks in contacts.marks(kind):
            rows = slice(*marks.horizon(np.array([since.min(), now.max()])))
            sender = contacts.codes(past.side, marks.user[rows])
            receiver = contacts.codes(other(past.side), marks.item[rows])
            parts.append(
                np.stack(np.broadcast_arrays(sender, receiver, marks.time[rows], sign, number))[:, sender >= 0]
            )
    sender, receiver, time, signs, is_acceptance = np.concatenate(parts, axis=1)
    weights = ((since[:, None] <= time) & (time < now[:, None])) * signs.astype(np.float32)
    return sender, receiver, weights * (is_acceptance == 0), weights * (is_acceptance == 1)
