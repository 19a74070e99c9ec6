"""What is unusual about new events, whatever the model: each figure is held against the model's own latest events."""

from statistics import median

import numpy as np
from scipy.special import bdtr

from ensue.data.arrays import counts_of
from ensue.data.clock import DAY
from ensue.data.dataset import Dataset
from ensue.data.events import Side
from ensue.data.ids import Ids
from ensue.io.reading.table import shown
from ensue.storage.model_file import Update

_FEWEST_NEW_IDS = 10
_FEWEST_KNOWN_ITEMS = 50  # so that a run on a few items is no doubt
_TOP_SHARE = 0.1  # of all items, by their count in the latest events
_TOP_EVENTS = 10_000
_LEAST_CONCENTRATION = 0.3  # if the top items have less of the events, they do not tell one shop from another
_NIGHTS_COMPARED = 28
_FEWEST_UPDATES = 3  # to tell the usual size of one
_SIGNIFICANCE = 0.001


def doubt_of_ids(codes: np.ndarray, ids: Ids, before: Dataset, side: Side) -> str | None:
    """Less than half as many events as usual name a known id. `codes` are the new events' codes in `ids`."""
    is_known = codes < len(before.ids(side))
    earlier, latest = _parted(before.events.seen_from(side).user, len(codes))
    if len(np.unique(codes[~is_known])) < _FEWEST_NEW_IDS or not len(latest):
        return None
    was_known = counts_of(earlier, len(before.ids(side))) > 0
    usual = was_known[latest].mean()
    if is_known.mean() >= usual / 2:
        return None
    # A few new users with long visits can have most of a night's events, so distinct ids must tell the same.
    usual_distinct = was_known[np.unique(latest)].mean()
    known = len(np.unique(codes[is_known]))
    distinct = len(np.unique(codes))
    if known / distinct >= usual_distinct / 2 or bdtr(known, distinct, usual_distinct) > _SIGNIFICANCE:
        return None
    return (
        f"{1 - is_known.mean():.0%} of the new events name {side}s that the model did not know, such as "
        f"{shown(ids.texts[codes[~is_known][0]])}; {1 - usual:.0%} is usual."
    )


def doubt_of_top_items(items: np.ndarray, before: Dataset) -> str | None:
    """Another shop's ids can be known by coincidence, as where both count from 1. Its best sellers are others."""
    known = items[items < len(before.items)]
    earlier, latest = _parted(before.events.item, len(items))
    latest = latest[counts_of(earlier, len(before.items))[latest] > 0]
    if len(np.unique(known)) < _FEWEST_KNOWN_ITEMS or not len(latest):
        return None
    share = _share_of_top(known, before.events.item)
    usual = _share_of_top(latest, earlier)
    if usual < _LEAST_CONCENTRATION or share >= usual / 3:
        return None
    return f"{share:.0%} of the new events on known items are on the most popular tenth of them; {usual:.0%} is usual."


def _share_of_top(items: np.ndarray, earlier: np.ndarray) -> float:
    counts = np.bincount(earlier[-max(_TOP_EVENTS, len(items)) :])
    size = min(int(_TOP_SHARE * np.count_nonzero(counts_of(earlier, earlier.max() + 1))), np.count_nonzero(counts))
    return float(np.isin(items, np.argsort(-counts, kind="stable")[:size]).mean())


def _parted(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The earlier events, and the last `count` or at most the last half, which stand for a usual update."""
    start = len(codes) - min(count, len(codes) // 2)
    return codes[:start], codes[start:]


def note_of_size(count: int, updates: tuple[Update, ...], before: Dataset) -> str | None:
    """A holiday is short too, so this is no doubt. Until updates tell their usual size, days do."""
    sizes = [each.events for each in updates[-_NIGHTS_COMPARED:]]
    unit = "an update"
    if len(sizes) < _FEWEST_UPDATES and before.clock:
        times = before.events.time
        recent = times[np.searchsorted(times, times[-1] - _NIGHTS_COMPARED * DAY) :]
        midnights = np.arange(recent[0] // DAY, recent[-1] // DAY + 2) * DAY
        sizes = [size for size in np.diff(np.searchsorted(recent, midnights)).tolist() if size]
        unit = "a day"
    if not sizes or count >= np.quantile(sizes, 0.25) / 2:
        return None
    return (
        f"This export is unusually short: {count:,} new events, where {unit} usually has {median(sizes):,.0f}. "
        "If it was cut off, update again with the whole one."
    )
