"""Features from the query user's own events."""

import numpy as np
import torch
from torch import Tensor

from ensue.data.arrays import changes, pack, unpack
from ensue.data.attributes import rows_of
from ensue.data.clock import DAY
from ensue.data.events import Events
from ensue.data.task import TYPE
from ensue.features.activity import TypeFeature
from ensue.features.base import CandidateBatch, Feature
from ensue.features.facts import Fact, Facts
from ensue.features.matches import PAIR_COLUMNS, Matches, log_seconds
from ensue.retrieval.base import NEXT, Setup
from ensue.retrieval.history import approaches

_HABIT_COLUMNS = ("7d", "60d", "share of visits", "user's repeat rate", "item's repeat rate")


class Request(Feature):
    name = "request"
    columns = ("history length", "no history", "wait", "with time")
    rankers = (NEXT,)
    per_request = True

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        requests = batch.requests
        out[:, 0] = np.log1p(batch.past.lengths)
        out[:, 1] = batch.past.lengths == 0
        out[:, 2] = log_seconds(requests.now - requests.last_times)
        out[:, 3] = requests.with_time


class Repeats(Feature):
    name = "repeats"
    repeat_rates: Tensor  # by item: the log of the share of its events that are repeats, against that of all events

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.columns = PAIR_COLUMNS + _HABIT_COLUMNS if setup.habits else PAIR_COLUMNS
        if setup.habits:
            self.register_buffer("repeat_rates", torch.zeros(1))

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.repeats

    def refresh(self, events: Events) -> None:
        if self.setup.habits:
            repeats = events.over_users(lambda part: _repeats(part.item, part.user, part.n_items))
            usual = (repeats.sum() + 1) / (len(events) + 1)
            rates = (repeats + 10 * usual) / (events.by_item.degrees + 10)
            self.repeat_rates = torch.from_numpy(np.log(rates / usual)).float()

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        batch.own.describe(out)
        if self.setup.habits:
            self._habits(batch, out[:, len(PAIR_COLUMNS) :])

    def _habits(self, batch: CandidateBatch, out: np.ndarray) -> None:
        history = batch.own.history
        count = batch.own.total()
        visits = np.bincount(history.rows, changes(history.rows, history.times), len(count))
        users_rate = _repeats(history.rows, history.items, len(count)) / (history.lengths + 5)
        out[:, 0] = np.log(batch.own.decayed(7 * DAY) + 0.01)
        out[:, 1] = np.log(batch.own.decayed(60 * DAY) + 0.01)
        out[:, 2] = count / (visits[:, None] + 1)
        out[:, 3] = (count > 0) * users_rate[:, None]
        out[:, 4] = (count > 0) * rows_of(self.repeat_rates.numpy(), batch.items)

    @staticmethod
    def reason(facts: Facts, item: int) -> Fact | None:
        count = int(np.count_nonzero(facts.past.owned(facts.task.feedback).items == item))
        if count:
            return Fact("repeat", "chosen before", figure=count)
        return facts.latest_event(facts.history.items == item)


class OwnEvents(TypeFeature):
    prefix = "own events of type"
    columns = PAIR_COLUMNS

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        batch.own.describe(out, batch.own.history.fields[TYPE] == self.code)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        return facts.latest_event((facts.history.fields[TYPE] == self.code) & (facts.history.items == item))


class Approached(Feature):
    """The candidate has chosen the query user."""

    name = "approached"
    columns = PAIR_COLUMNS

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return setup.task.two_sided

    def compute(self, batch: CandidateBatch, out: np.ndarray) -> None:
        Matches(approaches(batch.past), batch.items, batch.requests.now).describe(out)

    def reason(self, facts: Facts, item: int) -> Fact | None:
        twins = facts.past.timeline.twins
        if twins is None:
            return None
        chosen_by = facts.events_of(twins.item_of_user[facts.past.user[0]])
        times = chosen_by.times[chosen_by.items == twins.user_of_item[item]]
        return Fact("reply", "they got in touch first", figure=facts.age(times[-1])) if len(times) else None


def _repeats(owners: np.ndarray, partners: np.ndarray, n_owners: int) -> np.ndarray:
    """For each owner, how many of its events have the partner of an earlier one."""
    keys = np.sort(pack(owners, partners))
    repeating, _ = unpack(keys[~changes(keys)])
    return np.bincount(repeating, minlength=n_owners)
