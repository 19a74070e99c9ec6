"""Dividing a log into training, validation and test events."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ensue.core.arrays import changes
from ensue.core.catalogue import Catalogue
from ensue.core.clock import SECOND, to_iso
from ensue.core.events import Events, Side
from ensue.core.ids import Ids
from ensue.core.log import Log
from ensue.core.ordering import ordered_events, renumbered, row_order
from ensue.core.past import Timeline, Twins
from ensue.core.task import Feedback, Task
from ensue.diagnostics.summary import repeat_share, tied_share
from ensue.errors import EnsueError
from ensue.evaluation.feedback import feedback_of
from ensue.evaluation.protocol import Protocol

TRAIN, VALIDATION, TEST = 0, 1, 2
_REPEAT_SHARE = 0.05
_FEWEST_TIME_TARGETS = 5


@dataclass(frozen=True)
class Split:
    """A log in order, with each event's phase. The protocol's `auto` choices are resolved, and `notes` say how."""

    events: Events
    phase: np.ndarray  # int8
    users: Ids
    items: Ids
    protocol: Protocol
    clock: bool = True
    notes: tuple[str, ...] = ()
    feedback: Feedback = field(default_factory=Feedback)
    catalogues: dict[Side, Catalogue] = field(default_factory=dict)
    _known: dict[int, Events] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def sides(self) -> tuple[Side, ...]:
        return ("user", "item") if self.protocol.two_sided else ("user",)

    @cached_property
    def counts(self) -> list[int]:
        """Events in each phase."""
        return [int((self.phase == phase).sum()) for phase in (TRAIN, VALIDATION, TEST)]

    @cached_property
    def is_target(self) -> np.ndarray:
        return self.feedback.is_target(self.events.fields, len(self.events))

    def before(self, phase: int) -> Events:
        """The events of all earlier phases."""
        count = sum(self.counts[:phase])
        if count == len(self.events):
            return self.events
        if count not in self._known:
            earlier = self.phase < phase
            self._known[count] = self.events.take(slice(count) if earlier[:count].all() else earlier)
        return self._known[count]

    def timeline(self, phase: int) -> Timeline:
        """What the targets of a phase read their history from, each up to its own cutoff."""
        recorded = self.before(phase) if self.protocol.split in ("last", "ratio") else self.events
        twins = Twins.of(self.users, self.items) if self.protocol.same_population else None
        return Timeline((recorded,), len(self.users), len(self.items), twins, self.users.erased(), self.items.erased())

    def task(self, events: Events) -> Task:
        together, repeats = self.protocol.ties == "together", self.protocol.repeats == "allow"
        return Task(
            events.n_users,
            events.n_items,
            ties_together=together,
            repeats=repeats,
            clock=self.clock,
            two_sided=self.protocol.two_sided,
            side=events.side,
            feedback=self.feedback,
            user_features=events.user_attributes.width,
            item_features=events.item_attributes.width,
            item_groups=len(events.item_attributes.group_names),
        )

    def describe(self) -> dict[str, Any]:
        """The protocol as it stands beside every result."""
        digest = hashlib.sha256()
        for column in (self.events.user, self.events.item, self.events.time, self.phase):
            digest.update(column.data)
        return vars(self.protocol) | {
            "cuts": self.protocol.cuts and [_spelt(cut, self.clock) for cut in self.protocol.cuts],
            "target": list(self.feedback.target) or None,
            "k": list(self.protocol.k),
            "counts": dict(zip(("train", "validation", "test"), self.counts, strict=True)),
            "users": len(self.users),
            "items": len(self.items),
            "hash": digest.hexdigest()[:16],
        }


def _spelt(time: int, clock: bool) -> str | int:
    return to_iso(time) if clock else int(time) // SECOND


def split_log(log: Log, protocol: Protocol) -> Split:
    feedback = feedback_of(log, protocol.target, protocol.min_value)
    protocol, notes = _resolved(log, protocol, feedback)
    together = protocol.ties == "together"
    events = ordered_events(log, row_order(log, together))
    phase = np.zeros(len(events), dtype=np.int8)
    if protocol.split == "time":
        phase, protocol = _by_time(events, protocol, log.clock)
    elif protocol.split != "none":
        phase[events.by_user.positions] = _by_user(events, protocol.split, together, feedback)
    if protocol.split != "none" and not (phase == TEST).any():
        reason = "is too small to split"
        if protocol.split == "time" and len(events) >= 10 * _FEWEST_TIME_TARGETS:
            reason = "has too few different times to split by time (try --split last)"
        notes.append(f"The log {reason}, so the model learns from all of it and there is no estimate.")
    (user, users), (item, items) = renumbered(events.user, log.users, phase), renumbered(events.item, log.items, phase)
    ids: dict[Side, Ids] = {"user": users, "item": items}
    attributes = {}
    for side, catalogue in log.catalogues.items():
        if catalogue.features:  # its rows are then candidates, with or without events
            ids[side].add(catalogue.ids.texts)
        attributes[side] = catalogue.attributes(ids[side])
    sizes = len(users), len(items)
    events = Events(user, item, events.time, events.sequence, *sizes, fields=events.fields, attributes=attributes)
    return Split(events, phase, users, items, protocol, log.clock, tuple(notes), feedback, log.catalogues)


def _resolved(log: Log, protocol: Protocol, feedback: Feedback) -> tuple[Protocol, list[str]]:
    notes = []
    if protocol.ties == "auto":
        share = tied_share(log.user, log.time) if protocol.split in ("time", "none") else 0
        protocol = replace(protocol, ties="together" if share > 0.5 else "order")
        if share > 0.5:
            notes.append(f"{share:.0%} of events share an instant, so they count as baskets (--ties together).")
    if protocol.repeats == "auto":
        owned = feedback.owns(log.fields, len(log))
        share = repeat_share(log.user[owned], log.item[owned])
        protocol = replace(protocol, repeats="allow" if share >= _REPEAT_SHARE else "exclude")
        effect = "may offer" if protocol.repeats == "allow" else "never offer"
        notes.append(
            f"{share:.1%} of events are repeats, so lists {effect} what a user has had (--repeats {protocol.repeats})."
        )
    return protocol, notes


def _by_time(events: Events, protocol: Protocol, clock: bool) -> tuple[np.ndarray, Protocol]:
    count = len(events)
    cuts = protocol.cuts or (int(events.time[count * 8 // 10]), int(events.time[count * 9 // 10]))
    validation, test = np.searchsorted(events.time, cuts)
    if protocol.cuts and (validation == 0 or test == count):
        period = f"{_spelt(events.time[0], clock)} to {_spelt(events.time[-1], clock)}"
        raise EnsueError(f"--cuts leaves no events to train or to test on. The log runs from {period}.")
    if validation == 0 or (not protocol.cuts and count - test < _FEWEST_TIME_TARGETS):
        return np.zeros(count, dtype=np.int8), protocol
    phase = np.repeat(np.arange(3, dtype=np.int8), [validation, test - validation, count - test])
    return phase, replace(protocol, cuts=cuts)


def _by_user(events: Events, split: str, together: bool, feedback: Feedback) -> np.ndarray:
    """Phases in the order of the users' index.

    A step opens at a target, or at a basket with one when ties go together, and lasts until the user's next step.
    """
    index = events.by_user
    user = events.user[index.positions]
    basket = np.cumsum(changes(user, events.time[index.positions])) if together else np.arange(len(user))
    has_target = np.bincount(basket, feedback.is_target(events.fields, len(events))[index.positions]) > 0
    opens = changes(basket) & has_target[basket]
    step = np.cumsum(opens)
    first, last = (step - opens)[index.offsets[user]] + 1, step[index.offsets[user + 1] - 1]
    steps, step = last - first + 1, step - first
    if split == "last":
        return np.where(steps < 3, TRAIN, np.maximum(step - steps + 3, TRAIN))
    return np.where(step >= steps - steps // 5, TEST, np.where(10 * step >= 7 * steps, VALIDATION, TRAIN))
