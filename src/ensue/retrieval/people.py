"""Candidates in a log of one-way actions, and what its features share with them."""

from dataclasses import dataclass

import numpy as np

from ensue.data.arrays import offsets_of, pack, unpack
from ensue.data.contacts import Contacts
from ensue.data.events import other
from ensue.data.histories import Histories
from ensue.data.task import Task
from ensue.retrieval.base import Batch, Retriever, Setup

_OWN_PARTNERS = 25  # of each kind of action
_THEIR_PARTNERS = 30
_FADING = 0.9  # of a partner's weight, for each later one


@dataclass(frozen=True)
class Neighbours:
    """Those two steps from each query user, by positive actions either way."""

    keys: np.ndarray  # sorted: of the request and the person
    shared: np.ndarray  # how many paths lead there
    closeness: np.ndarray  # the same, but a path counts less through an old or a busy partner

    def at(self, values: np.ndarray, rows: np.ndarray, people: np.ndarray) -> np.ndarray:
        keys = pack(rows, people)
        places = self.keys.searchsorted(keys)
        return np.append(values, 0)[places] * (np.append(self.keys, -1)[places] == keys)


@dataclass(frozen=True)
class People:
    """A batch of requests, in the terms of `Contacts`."""

    contacts: Contacts
    user: np.ndarray
    now: np.ndarray  # just after the latest visible action, so that a request long after the log's end sees its end

    @classmethod
    def of(cls, batch: Batch, task: Task) -> "People":
        def build() -> "People":
            past = batch.past
            contacts = Contacts(past.timeline, task)
            latest = contacts.newest("made", past.cutoff, 1)
            now = past.cutoff.copy()
            now[latest.rows] = latest.times + 1
            return cls(contacts, contacts.people(past.side, past.user), now)

        return batch.once("people", build)

    def linked(self, people: np.ndarray, now: np.ndarray, most: int) -> Histories:
        chose = self.contacts.partners("chose", people, now, most)
        return Histories.merge([chose, self.contacts.partners("chosen", people, now, most)])

    def neighbours(self, batch: Batch) -> Neighbours:
        return batch.once("neighbours", self._neighbours)

    def _neighbours(self) -> Neighbours:
        own = _each_once(self.linked(self.user, self.now, _OWN_PARTNERS))
        theirs = _each_once(self.linked(own.items, self.now[own.rows], _THEIR_PARTNERS))
        weights = _FADING**own.steps_back / np.sqrt(theirs.lengths + 1)
        rows = own.rows[theirs.rows]
        kept = theirs.items != self.user[rows]
        keys, places = np.unique(pack(rows, theirs.items)[kept], return_inverse=True)
        closeness = weights[theirs.rows] * _FADING ** (theirs.steps_back / 2)
        return Neighbours(keys, np.bincount(places), np.bincount(places, closeness[kept]))


def _each_once(histories: Histories) -> Histories:
    """Only the newest event with each partner."""
    _, from_end = np.unique(pack(histories.rows, histories.items)[::-1], return_index=True)
    kept = np.zeros(len(histories.items), dtype=bool)
    kept[len(kept) - 1 - from_end] = True
    return histories.where(kept)


class ActivePeople(Retriever):
    """Those who acted last. They are the ones who are there to answer."""

    name = "active people"

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.feedback.reciprocal

    def retrieve(self, batch: Batch) -> np.ndarray:
        people = People.of(batch, self.setup.task)
        count = 2 * self.setup.size
        newest = people.contacts.newest("made", people.now, count)
        return newest.padded(people.contacts.codes(other(batch.past.side), newest.items), count, "left")


class FriendsOfFriends(Retriever):
    name = "friends of friends"

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.feedback.one_population

    def retrieve(self, batch: Batch) -> np.ndarray:
        neighbours = People.of(batch, self.setup.task).neighbours(batch)
        rows, people = unpack(neighbours.keys)
        order = np.lexsort((-neighbours.closeness, rows))
        places = np.arange(len(rows)) - offsets_of(np.bincount(rows))[rows]
        kept = places < self.setup.half_size
        best = np.full((len(batch.past), self.setup.half_size), -1)
        best[rows[kept], places[kept]] = people[order][kept]
        return best
