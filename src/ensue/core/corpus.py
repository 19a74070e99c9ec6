"""Everything recorded that a fitted model answers from: events, ids and titles."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from ensue import limits
from ensue.core.arrays import scramble, spans
from ensue.core.catalogue import Catalogue
from ensue.core.clock import SECOND
from ensue.core.events import Events, Side, other
from ensue.core.ids import Ids
from ensue.core.log import Log
from ensue.core.ordering import ordered_events, pair_hashes, row_order
from ensue.core.past import Timeline, Twins
from ensue.core.task import Feedback
from ensue.errors import EnsueError


@dataclass(frozen=True)
class Corpus:
    events: Events
    users: Ids
    items: Ids
    titles: dict[str, str] = field(default_factory=dict)
    event_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.uint64))  # sorted
    clock: bool = True
    ties_together: bool = False
    same_population: bool = False
    key_sequences: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int32))  # the event of each key
    feedback: Feedback = field(default_factory=Feedback)
    catalogues: dict[Side, Catalogue] = field(default_factory=dict)

    def ids(self, side: Side) -> Ids:
        return self.users if side == "user" else self.items

    def timeline(self) -> Timeline:
        twins = Twins.of(self.users, self.items) if self.same_population else None
        return Timeline(
            (self.events,), len(self.users), len(self.items), twins, self.users.erased(), self.items.erased()
        )

    def is_new(self, log: Log) -> np.ndarray:
        """Which rows are not recorded yet. An event is its id, or else its user, item, time and occurrence."""
        keys = keys_of(log)
        new = np.zeros(len(log), dtype=bool)
        new[np.unique(keys, return_index=True)[1]] = True
        if len(self.event_keys):
            new &= self.event_keys.take(np.searchsorted(self.event_keys, keys), mode="clip") != keys

        plain = np.flatnonzero(keys == 0)
        time = log.time[plain]
        rows = _fingerprints(log.user[plain], log.item[plain], time)
        order = np.argsort(rows, kind="stable")
        occurrence = np.empty(len(plain), dtype=np.int64)
        occurrence[order] = np.arange(len(plain)) - np.searchsorted(rows[order], rows[order])

        instants = np.unique(time)
        first, end = (np.searchsorted(self.events.time, instants, side) for side in ("left", "right"))
        near = spans(first, end - first)
        recorded = np.sort(_fingerprints(self.events.user[near], self.events.item[near], self.events.time[near]))
        user, item = (
            self.users.encode(log.users.texts)[log.user[plain]],
            self.items.encode(log.items.texts)[log.item[plain]],
        )
        wanted = _fingerprints(user, item, time)
        new[plain] = occurrence >= np.searchsorted(recorded, wanted, "right") - np.searchsorted(recorded, wanted)
        return new

    def extended(self, log: Log) -> tuple["Corpus", Events]:
        """With the log's new events, and those events alone. New ids get the next codes."""
        if log.clock != self.clock:
            remedy = "Name its time column." if self.clock else "Give --time-col none."
            raise EnsueError(f"The model was fitted {'with' if self.clock else 'without'} a clock. {remedy}")
        order = row_order(log, self.ties_together)
        order = order[self.is_new(log)[order]]
        first = int(self.events.sequence.max()) + 1
        if first + len(order) > limits.MAX_EVENTS:
            raise EnsueError(f"A model holds at most {limits.MAX_EVENTS:,} events. Fit a new one on the recent events.")
        added = ordered_events(log, order, first)
        if not self.clock:
            added = replace(added, time=self.events.time[-1] + SECOND * np.arange(1, len(added) + 1))
        (user, users), (item, items) = (
            _recoded(added.user, log.users, self.users),
            _recoded(added.item, log.items, self.items),
        )
        added = replace(added, user=user, item=item, n_users=len(users), n_items=len(items))
        events, titles = Events.join([self.events, added]), self.titles | log.titles
        corpus = replace(self, events=events, users=users, items=items, titles=titles)
        return corpus._with_keys(keys_of(log)[order], added.sequence), added

    def knowing(self, log: Log) -> "Corpus":
        """With the keys of the log that these events were made from, by which an update knows them again."""
        keys = keys_of(log)
        return self._with_keys(keys[row_order(log, self.ties_together)], self.events.sequence) if keys.any() else self

    def _with_keys(self, keys: np.ndarray, sequences: np.ndarray) -> "Corpus":
        keys, sequences = np.append(self.event_keys, keys[keys > 0]), np.append(self.key_sequences, sequences[keys > 0])
        order = np.argsort(keys, kind="stable")
        return replace(self, event_keys=keys[order], key_sequences=sequences[order])

    def without(self, side: Side, texts: Iterable[str]) -> tuple["Corpus", np.ndarray]:
        """With some ids and all their events erased, and the codes that they had."""
        ids, texts = Ids(self.ids(side).texts, self.ids(side).integer), set(texts)
        codes = np.unique(ids.encode(texts))
        codes = codes[codes >= 0]
        for code in codes:
            ids.forget(code)
        kept = self.events.take(~np.isin(self.events.seen_from(side).user, codes))
        if not len(kept):
            raise EnsueError("That would erase every event. Delete the model file instead.")
        users, items = (ids, self.items) if side == "user" else (self.users, ids)
        named = {text for text in texts if (self.ids(other(side)).encode([text]) < 0).all()}
        titles = {text: title for text, title in self.titles.items() if text not in named}
        events = replace(kept, n_users=len(users), n_items=len(items))
        # A key is a hash of ids, against which a guess could be checked.
        keyed = np.isin(self.key_sequences, kept.sequence)
        corpus = replace(self, event_keys=self.event_keys[keyed], key_sequences=self.key_sequences[keyed])
        return replace(corpus, events=events, users=users, items=items, titles=titles), codes


def keys_of(log: Log) -> np.ndarray:
    """Each row's id as a number; 0 without one. Without a clock, the ids and the row's number stand in for it."""
    keys = np.zeros(len(log), dtype=np.uint64) if log.event_keys is None else log.event_keys
    return (
        keys if log.clock else np.where(keys > 0, keys, scramble(pair_hashes(log) + scramble(log.time)) | np.uint64(1))
    )


def _fingerprints(user: np.ndarray, item: np.ndarray, time: np.ndarray) -> np.ndarray:
    return scramble(scramble(scramble(user) ^ item.astype(np.uint64)) ^ time.astype(np.uint64))


def _recoded(codes: np.ndarray, theirs: Ids, ours: Ids) -> tuple[np.ndarray, Ids]:
    used = codes[np.sort(np.unique(codes, return_index=True)[1])]
    ids = Ids(ours.texts, ours.integer and theirs.take(used).whole())
    translation = np.zeros(len(theirs), dtype=np.int32)
    translation[used] = ids.add(theirs.decode(used))
    return translation[codes], ids
