"""What the data says about an item and one request. A signal for which it says nothing gives no reason."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ensue.data.attributes import rows_of
from ensue.data.clock import DAY, SECOND, WEEK
from ensue.data.histories import Histories
from ensue.data.past import Past
from ensue.data.statistics import EVERY_EVENT, of_type
from ensue.data.task import TYPE, VALUE, Task

_OFTEN = 3  # events or people; fewer may well be chance
_TOP_SHARE = 0.2  # popular and trending items are in this share of those with events
_MOST = 2 / 3
_LEAST_COSINE = 0.5
_LATEST_OWN = 20  # the asker's events that "this history" stands for
_LATEST_OF_ITEM = 5000  # an item's events among which people are counted


@dataclass(frozen=True)
class Fact:
    kind: str
    item: int | None = None  # the code of the other item that it is about
    figure: float | None = None  # a count, a share, a cosine or an age in seconds, by its kind
    type: str | None = None
    value: float | None = None
    column: str | None = None


class Facts:
    """For one request, and only from what it can see."""

    def __init__(self, request: Past, task: Task) -> None:
        self._past, self._task, self._history = request, task, request.history()

    def of_event(self, steps_back: int, item: int) -> Fact | None:
        """How one of the asker's events bears on the item."""
        place = len(self._history.items) - 1 - steps_back
        earlier = int(self._history.items[place])
        if earlier == item:
            return self._event("earlier_event", place)
        if self._past.basket is not None and earlier in self._past.basket.items:
            return self._often_together(item, [earlier])
        if self._followers(earlier, item, at_once=True):
            return self._event("follows", place)
        return self._like(item, [earlier])

    def of_signal(self, name: str, item: int) -> Fact | None:
        """What bears out one of the signals that `Model.shares` names."""
        checks: dict[str, Callable[[int], Fact | None]] = {
            "popular": self._popular,
            "popularity": self._popular,
            "trend": self._trending,
            "trending": self._trending,
            "recency": self._recent,
            "repeat": self._repeat,
            "reply": self._reply,
            "other side": self._other_side,
            "transitions": self._often_follows,
            "cooccurrence": self._often_together,
            "likeness": self._like,
            "value": self._well_rated,
        }
        for type_name in self._task.feedback.types:
            checks.setdefault(f"own {type_name}", partial(self._own_event, type_name))
            checks[f"trend {type_name}"] = partial(self._trending, type_name=type_name)
        for column in self._past.item_attributes.group_names:
            checks[f"taste {column}"] = partial(self._same_group, column)
            checks[f"trend in {column}"] = partial(self._trending_group, column)
        return checks[name](item) if name in checks else None

    def _event(self, kind: str, place: int) -> Fact:
        history, type_name, value = self._history, None, None
        if TYPE in history.fields:
            type_name = self._task.feedback.types[history.fields[TYPE][place]]
        if VALUE in history.fields and not np.isnan(history.fields[VALUE][place]):
            value = float(str(history.fields[VALUE][place]))  # its shortest spelling: 0.1, not 0.10000000149
        return Fact(kind, int(history.items[place]), self._age(history.times[place]), type_name, value)

    def _latest_event(self, matching: np.ndarray) -> Fact | None:
        places = np.flatnonzero(matching)
        return self._event("earlier_event", int(places[-1])) if len(places) else None

    def _own_event(self, type_name: str, item: int) -> Fact | None:
        has_type = self._history.fields[TYPE] == self._task.feedback.type_code(type_name)
        return self._latest_event(has_type & (self._history.items == item))

    def _well_rated(self, item: int) -> Fact | None:
        """Of the item's events that have a value, the share that reaches the minimum."""
        values, least = self._events_of(item).fields[VALUE], self._task.feedback.min_value
        values = values[~np.isnan(values)]
        share = float(np.mean(values >= np.float32(least))) if len(values) >= _OFTEN else 0
        return Fact("well_rated", figure=round(share, 2), value=least) if share >= _MOST else None

    def _repeat(self, item: int) -> Fact | None:
        count = int(np.count_nonzero(self._past.owned(self._task.feedback).items == item))
        return Fact("repeat", figure=count) if count else self._latest_event(self._history.items == item)

    def _popular(self, item: int) -> Fact | None:
        counts = self._past.derived("counts", lambda: self._past.activity().count()[0])
        return Fact("popular", figure=int(counts[item])) if _stands_out(counts, item) else None

    def _trending(self, item: int, type_name: str | None = None) -> Fact | None:
        counts = self._recent_counts(type_name)
        return Fact("trending", figure=int(counts[item]), type=type_name) if _stands_out(counts, item) else None

    def _recent(self, item: int) -> Fact | None:
        if not self._recent_counts(None)[item]:
            return None
        return Fact("recent", figure=self._age(self._events_of(item).times[-1]))

    def _reply(self, item: int) -> Fact | None:
        twins = self._past.timeline.twins
        if twins is None:
            return None
        approaches = self._events_of(twins.item_of_user[self._past.user[0]])
        times = approaches.times[approaches.items == twins.user_of_item[item]]
        return Fact("reply", figure=self._age(times[-1])) if len(times) else None

    def _other_side(self, item: int) -> Fact | None:
        """Counts the item's own partners who have a partner in common with the asker."""
        partners = np.setdiff1d(self._events_of(item).items, self._past.user)
        peers = [self._events_of(own).items for own in self._own_items if own != item]
        count = len(np.intersect1d(partners, np.concatenate(peers))) if peers else 0
        return Fact("other_side", figure=count) if count else None

    def _often_follows(self, item: int) -> Fact | None:
        """Counts the people who took the item after one of the asker's latest items. A basket is no history."""
        in_basket = [] if self._past.basket is None else self._past.basket.items.tolist()
        people = set().union(*(self._followers(own, item) for own in self._own_items if own not in in_basket))
        return Fact("often_follows", figure=len(people)) if len(people) >= _OFTEN else None

    def _followers(self, first: int, then: int, at_once: bool = False) -> set[int]:
        """The people who took one item and then the other; with `at_once`, also those who took both at one instant."""
        earlier, later = self._events_of(first), self._events_of(then)
        people, from_end = np.unique(later.items[::-1], return_index=True)
        if not len(people):
            return set()
        places = np.searchsorted(people, earlier.items).clip(max=len(people) - 1)
        gaps = later.times[::-1][from_end][places] - earlier.times
        in_order = gaps >= 0 if at_once else gaps > 0
        return set(earlier.items[(people[places] == earlier.items) & in_order].tolist())

    def _often_together(self, item: int, own_items: list[int] | None = None) -> Fact | None:
        """Counts the times that one person took both the item and one of the basket's on one day."""
        if own_items is None:
            own_items = self._own_items if self._past.basket is None else self._past.basket.items.tolist()
        visits = _visits(self._events_of(item))
        counts = {own: len(np.intersect1d(visits, _visits(self._events_of(own)))) for own in own_items if own != item}
        best = max(counts, key=counts.__getitem__, default=None)
        return Fact("often_together", best, counts[best]) if best is not None and counts[best] >= _OFTEN else None

    def _like(self, item: int, own_items: list[int] | None = None) -> Fact | None:
        vectors = self._past.item_attributes.vectors
        others = [own for own in own_items or self._own_items if own != item]
        if vectors is None or not others:
            return None
        rows = rows_of(vectors, np.array([item, *others])).astype(np.float32)
        cosines = rows[1:] @ rows[0]
        best = int(cosines.argmax())
        return Fact("like", others[best], round(float(cosines[best]), 2)) if cosines[best] >= _LEAST_COSINE else None

    def _same_group(self, column: str, item: int) -> Fact | None:
        groups, items = self._groups(column), self._history.items
        same = items[(groups[items] == groups[item]) & (items != item)]
        return Fact("same", int(same[-1]), len(same), column=column) if groups[item] >= 0 and len(same) else None

    def _trending_group(self, column: str, item: int) -> Fact | None:
        groups = self._groups(column)
        counts = np.bincount(groups[groups >= 0], self._recent_counts(None)[groups >= 0])
        if groups[item] < 0 or not _stands_out(counts, groups[item]):
            return None
        return Fact("trending_group", figure=int(counts[groups[item]]), column=column)

    def _groups(self, column: str) -> np.ndarray:
        """Each code's group in a column, or -1."""
        attributes = self._past.item_attributes
        assert attributes.groups is not None
        groups = attributes.groups[: self._past.n_items, attributes.group_names.index(column)]
        return np.pad(groups, (0, self._past.n_items - len(groups)), constant_values=-1)

    @cached_property
    def _own_items(self) -> list[int]:
        """The asker's latest items, newest first."""
        return list(dict.fromkeys(self._history.items[::-1][:_LATEST_OWN].tolist()))

    def _events_of(self, item: int) -> Histories:
        """An item's latest events. Their `items` are the people who chose it."""
        first_row = np.zeros(1, dtype=np.int64)
        return self._past.derived(
            ("events of", item), lambda: self._past.mirror(first_row, np.array([item])).history(_LATEST_OF_ITEM)
        )

    def _recent_counts(self, type_name: str | None) -> np.ndarray:
        """Each item's people in the week before the request; in a short log, in a tenth of its span."""
        past = self._past
        selection = EVERY_EVENT if type_name is None else of_type(self._task.feedback.type_code(type_name))

        def count() -> np.ndarray:
            window = min(WEEK, (past.timeline.latest - int(past.timeline.base.time[0])) // 10)
            return past.activity(selection=selection).recent(window)[0]

        return past.derived(("recent counts", type_name), count)

    def _age(self, time: int) -> int | None:
        """Seconds before the request; None for a log without a clock."""
        return int(self._past.time[0] - time) // SECOND if self._task.clock else None


def _stands_out(counts: np.ndarray, index: int) -> bool:
    """Whether a count is among the highest, and above the usual."""
    if counts[index] < _OFTEN:
        return False
    active = counts[counts > 0]
    return bool((active > counts[index]).mean() < _TOP_SHARE and counts[index] > np.median(active))


def _visits(events: Histories) -> np.ndarray:
    """A number for each event's person and day."""
    return (events.items << 20) + events.times // DAY
