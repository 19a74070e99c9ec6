"""What the data says about an item and one request. Features and models check their reasons here."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ensue.data.arrays import pack
from ensue.data.attributes import rows_of
from ensue.data.clock import DAY, SECOND, WEEK
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.statistics import EVERY_EVENT, of_type
from ensue.data.task import TYPE, VALUE, Task

OFTEN = 3  # events or people; fewer may well be an accident
_TOP_SHARE = 0.2  # popular and trending items are in this share of those with events
_LEAST_COSINE = 0.5
_LATEST_OWN = 20  # the query user's events that "this history" stands for
_LATEST_OF_ITEM = 5000  # an item's events among which people are counted


@dataclass(frozen=True)
class Fact:
    kind: str
    words: str  # may hold {item}, {value}, {column}, and for an event {event} or {details}
    item: int | None = None  # the code of the other item that it is about
    figure: float | None = None  # a count, a share, a cosine or an age in seconds, by its kind
    type: str | None = None
    value: float | None = None
    column: str | None = None


class Facts:
    """For one request, and only from what it can see."""

    def __init__(self, request: Past, task: Task) -> None:
        self.past = request
        self.task = task
        self.history = request.history()
        self.basket: list[int] = [] if request.basket is None else request.basket.items.tolist()

    def of_event(self, steps_back: int, item: int) -> Fact | None:
        """How one of the query user's events, or an item of the basket, bears on the item."""
        place = len(self.history.items) - 1 - steps_back
        earlier = int(self.history.items[place])
        if earlier == item:
            return self._event("earlier_event", "{event}", place)
        in_basket = earlier in self.basket
        if in_basket and (together := self.often_together(item, [earlier])):
            return together
        if not self.followers(earlier, item, at_once=True):
            return self.similar(item, [earlier])
        if in_basket:  # it has no type or time of its own
            return Fact("follows", "follows {item}", earlier)
        return self._event("follows", "follows {item}{details}", place)

    def latest_event(self, matching: np.ndarray) -> Fact | None:
        """The newest of the query user's events that `matching` marks."""
        places = np.flatnonzero(matching)
        return self._event("earlier_event", "{event}", int(places[-1])) if len(places) else None

    def _event(self, kind: str, words: str, place: int) -> Fact:
        history = self.history
        fact = Fact(kind, words, int(history.items[place]), self.age(history.times[place]))
        if TYPE in history.fields:
            fact = replace(fact, type=self.task.feedback.types[history.fields[TYPE][place]])
        if VALUE in history.fields and not np.isnan(history.fields[VALUE][place]):
            shortest = str(history.fields[VALUE][place])  # 0.1, not 0.10000000149
            fact = replace(fact, value=float(shortest))
        return fact

    def followers(self, first: int, then: int, at_once: bool = False) -> set[int]:
        """The people who took one item and then the other; with `at_once`, also those who took both at one instant."""
        earlier = self.events_of(first)
        later = self.events_of(then)
        people, from_end = np.unique(later.items[::-1], return_index=True)
        if not len(people):
            return set()
        places = np.searchsorted(people, earlier.items).clip(max=len(people) - 1)
        gaps = later.times[::-1][from_end][places] - earlier.times
        in_order = gaps >= 0 if at_once else gaps > 0
        return set(earlier.items[(people[places] == earlier.items) & in_order].tolist())

    def shared_users(self, item: int, other: int) -> np.ndarray:
        """The people, but for the query user, who took both items."""
        users = np.intersect1d(self.events_of(item).items, self.events_of(other).items)
        return users[users != self.past.user[0]]

    def often_together(self, item: int, others: list[int] | None = None) -> Fact | None:
        """Counts the times that one person took both the item and one of the basket's on one day."""
        if others is None:
            others = self.own_items if self.past.basket is None else self.basket
        visits = self._visits(item)
        counts = {other: len(np.intersect1d(visits, self._visits(other))) for other in others if other != item}
        best = max(counts, key=counts.__getitem__, default=None)
        if best is None or counts[best] < OFTEN:
            return None
        return Fact("often_together", "often chosen with {item}", best, counts[best])

    def similar(self, item: int, others: list[int]) -> Fact | None:
        """The one of the others whose catalogue vector is nearest to the item's, if it is near."""
        vectors = self.past.item_attributes.vectors
        others = [other for other in others if other != item]
        if vectors is None or not others:
            return None
        rows = rows_of(vectors, np.array([item, *others])).astype(np.float32)
        cosines = rows[1:] @ rows[0]
        best = int(cosines.argmax())
        if cosines[best] < _LEAST_COSINE:
            return None
        return Fact("like", "like {item}", others[best], round(float(cosines[best]), 2))

    @cached_property
    def own_items(self) -> list[int]:
        """The query user's latest items, newest first."""
        return list(dict.fromkeys(self.history.items[::-1][:_LATEST_OWN].tolist()))

    def events_of(self, item: int) -> Histories:
        """An item's latest events. Their `items` are the people who chose it."""
        first_row = np.zeros(1, dtype=np.int64)
        return self.past.derived(
            ("events of", item), lambda: self.past.mirror(first_row, np.array([item])).history(_LATEST_OF_ITEM)
        )

    def recent_counts(self, type_name: str | None = None) -> np.ndarray:
        """Each item's people in the week before the request; in a short log, in a tenth of its span."""
        past = self.past
        selection = EVERY_EVENT if type_name is None else of_type(self.task.feedback.type_code(type_name))

        def count() -> np.ndarray:
            window = min(WEEK, (past.timeline.latest - int(past.timeline.base.time[0])) // 10)
            return past.activity(selection=selection).recent(window)[0]

        return past.derived(("recent counts", type_name), count)

    def age(self, time: int) -> int | None:
        """Seconds before the request; None for a log without a clock."""
        return int(self.past.time[0] - time) // SECOND if self.task.clock else None

    def _visits(self, item: int) -> np.ndarray:
        """A number for the person and day of each of the item's events."""
        events = self.events_of(item)
        return pack(events.times // DAY, events.items)


def stands_out(counts: np.ndarray, index: int) -> bool:
    """Whether a count is among the highest, and above the usual."""
    if counts[index] < OFTEN:
        return False
    active = counts[counts > 0]
    return bool((active > counts[index]).mean() < _TOP_SHARE and counts[index] > np.median(active))
