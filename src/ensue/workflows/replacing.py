"""Whether a new model's log looks like a broken export, beside that of the model which it would replace."""

import numpy as np

from ensue.data.clock import HOUR, to_iso
from ensue.data.dataset import Dataset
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
    times = present.dataset.events.time
    found = [_doubt_of_size(present, log)]
    if log.clock and present.dataset.clock:
        filed = ~np.isin(times, live_times)
        shared = filed & (times >= log.time.min()) & (times <= log.time.max())
        found = [found[0] or _doubt_of_density(times[shared], log)]
        found += [_doubt_of_end(times[filed], log), _doubt_of_items(present.dataset, shared, log)]
    return [doubt for doubt in found if doubt]


def _overlap(present: Artifact, log: Log) -> float:
    return overlap(item_sample(present.dataset.items.texts), item_sample(log.items.texts))


def _doubt_of_size(present: Artifact, log: Log) -> str | None:
    """Updates never drop events, so a sliding window is held against the size of the last fit."""
    total = len(present.dataset.events)
    fitted = total - present.report.get("updated", {}).get("events", 0)
    if len(log) >= max(_SMALLEST_WINDOW * fitted, _SMALLEST_SHARE * total):
        return None
    return f"The new log has {len(log):,} events, against {total:,}."


def _doubt_of_density(times: np.ndarray, log: Log) -> str | None:
    if not len(times):
        return None
    count = np.count_nonzero((log.time >= times[0]) & (log.time <= times[-1]))
    if count >= len(times) / 2:
        return None
    return f"In the period that both cover, the new log has {count:,} events, against {len(times):,}."


def _doubt_of_end(times: np.ndarray, log: Log) -> str | None:
    end = int(log.time.max())
    lost = np.count_nonzero(times > end)
    if not lost or (times[-1] - end <= _LONGEST_LOSS and lost <= _LARGEST_LOSS * len(times)):
        return None
    return f"The new log ends at {to_iso(end)}, and so lacks the {lost:,} events up to {to_iso(times[-1])}."


def _doubt_of_items(dataset: Dataset, shared: np.ndarray, log: Log) -> str | None:
    active = dataset.items.decode(np.unique(dataset.events.item[shared]))
    lacking = np.flatnonzero(~np.isin(log.items.encode(active), log.item))
    if len(lacking) <= len(active) / 2:
        return None
    return (
        f"The new log lacks {len(lacking):,} of the {len(active):,} items that were active in the period that both "
        f"cover, such as {shown(active[lacking[0]])}."
    )
