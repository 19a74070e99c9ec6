"""Whether a new model's log looks like a broken export, beside that of the model which it would replace."""

from dataclasses import dataclass

import numpy as np

from ensue.data.arrays import blocks, counts_of
from ensue.data.clock import EARLIEST, HOUR, LATEST, to_iso
from ensue.data.dataset import Dataset
from ensue.data.events import SIDES, Events, Side
from ensue.data.log import Log
from ensue.io.reading.table import shown
from ensue.storage.model_file import Artifact
from ensue.workflows.shop import NEXT_TO_NONE, item_sample, overlap

_SMALLEST_WINDOW = 1 / 4  # of the events that the present model was fitted on
_SMALLEST_SHARE = 1 / 20  # of all its events
_LONGEST_LOSS, _LARGEST_LOSS = 6 * HOUR, 0.01  # at its end: a filter that is new can drop the last few events


def log_of(dataset: Dataset) -> Log:
    events = dataset.events
    return Log(events.user, events.item, events.time, dataset.users, dataset.items, dataset.clock)


def is_same_shop(present: Artifact, log: Log) -> bool:
    return _overlap(present, log) >= NEXT_TO_NONE


def doubts_of(present: Artifact, log: Log, live_times: np.ndarray) -> list[str]:
    """Each with its figures. `live_times` are those of the events in the live store, which no fit loses."""
    if not is_same_shop(present, log):
        return [f"The two models share {_overlap(present, log):.0%} of their items, as if they were of two shops."]
    found = [_doubt_of_size(present, log)]
    if log.clock and present.dataset.clock:
        events = present.dataset.events
        shared = _filed(events, live_times, log.time.min(), log.time.max())
        found = [found[0] or _doubt_of_density(shared, log)]
        found.append(_doubt_of_end(events, live_times, log))
        found += [_doubt_of_ids(present.dataset, shared, log, side) for side in SIDES]
    return [doubt for doubt in found if doubt]


@dataclass(frozen=True)
class _Period:
    count: int  # of its events
    first: int
    last: int
    is_active: dict[Side, np.ndarray]  # by code


def _filed(events: Events, live_times: np.ndarray, start: int, end: int) -> _Period:
    """The events from `start` to `end` that the live store lacks. They may be mapped, so they are read in blocks."""
    is_active = {side: np.zeros(events.seen_from(side).n_users, dtype=bool) for side in SIDES}
    period = _Period(0, LATEST, EARLIEST, is_active)
    for rows in blocks(len(events)):
        times = events.time[rows]
        kept = (times >= start) & (times <= end)
        kept[kept] = ~np.isin(times[kept], live_times)
        for side in SIDES:
            is_active[side][events.seen_from(side).user[rows][kept]] = True
        first = int(times[kept].min(initial=period.first))
        last = int(times[kept].max(initial=period.last))
        period = _Period(period.count + int(kept.sum()), first, last, is_active)
    return period


def _overlap(present: Artifact, log: Log) -> float:
    return overlap(item_sample(present.dataset.items.texts), item_sample(log.items.texts))


def _doubt_of_size(present: Artifact, log: Log) -> str | None:
    """Updates never drop events, so a sliding window is held against the size of the last fit."""
    total = len(present.dataset.events)
    fitted = total - present.report.get("updated", {}).get("events", 0)
    if len(log) >= max(_SMALLEST_WINDOW * fitted, _SMALLEST_SHARE * total):
        return None
    return f"The new log has {len(log):,} events, against {total:,}."


def _doubt_of_density(shared: _Period, log: Log) -> str | None:
    times = (log.time[rows] for rows in blocks(len(log)))
    count = sum(np.count_nonzero((each >= shared.first) & (each <= shared.last)) for each in times)
    if count >= shared.count / 2:
        return None
    return f"In the period that both cover, the new log has {count:,} events, against {shared.count:,}."


def _doubt_of_end(events: Events, live_times: np.ndarray, log: Log) -> str | None:
    end = int(log.time.max())
    lost = _filed(events, live_times, end + 1, LATEST)
    if not lost.count:
        return None
    total = _filed(events, live_times, EARLIEST, LATEST).count
    if lost.last - end <= _LONGEST_LOSS and lost.count <= _LARGEST_LOSS * total:
        return None
    return f"The new log ends at {to_iso(end)}, and so lacks the {lost.count:,} events up to {to_iso(lost.last)}."


def _doubt_of_ids(dataset: Dataset, shared: _Period, log: Log, side: Side) -> str | None:
    ids, codes = (log.users, log.user) if side == "user" else (log.items, log.item)
    active = dataset.ids(side).decode(np.flatnonzero(shared.is_active[side]))
    counts = counts_of(codes, len(ids) + 1)  # the last place is for unknown ids
    lacking = np.flatnonzero(counts[ids.encode(active)] == 0)
    if len(lacking) <= len(active) / 2:
        return None
    return (
        f"The new log lacks {len(lacking):,} of the {len(active):,} {side}s that were active in the period that both "
        f"cover, such as {shown(active[lacking[0]])}."
    )
