"""What a request sees of impressions and logins, against a plain account."""

import numpy as np
import pandas as pd
import pytest

from ensue.callback import Callback
from ensue.data import shown as kept
from ensue.data.clock import HOUR, LATEST, MINUTE
from ensue.data.events import Events
from ensue.data.ids import Ids
from ensue.data.impressions import CLICK_WINDOW, NOT_STATED, Impressions
from ensue.data.past import Timeline
from ensue.data.shown import Shown
from ensue.data.shown_lists import ShownLists
from ensue.data.tally import ALL_SHOWN, CLICKED, HALF_LIVES, SHOWN
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import TEST, split_log
from ensue.evaluation.targets import targets_of
from ensue.io.reading import ReadOptions
from ensue.workflows.reading import read_noted

USERS, ITEMS = 5, 7
EVERY_ITEM = np.arange(ITEMS)[None]


def random_rows(seed, count=600):
    rng = np.random.default_rng(seed)
    time = np.sort(rng.integers(1, 20 * 60, count // 3)).repeat(3) * MINUTE
    user = rng.integers(USERS, size=count // 3, dtype=np.int32).repeat(3)
    item = rng.integers(ITEMS, size=count, dtype=np.int32)
    blanks = np.zeros(count, np.int32), np.full(count, np.nan), np.full(count, NOT_STATED, np.int8)
    rows = Impressions(user, item, time, np.arange(count) // 3, *blanks, Ids(), Ids())
    picked = rng.choice(count, count // 4)
    return rows, Events.from_rows(
        user[picked], item[picked], time[picked] + rng.integers(40, size=len(picked)) * MINUTE
    )


def plain_clicks(rows, events):
    """(item, time) of each event that is the first since an impression of its pair, and soon enough."""
    clicks = {}
    for user, item, time in zip(events.user, events.item, events.time, strict=True):
        earlier = rows.time[(rows.user == user) & (rows.item == item) & (rows.time <= time)]
        if len(earlier) and time - earlier.max() <= CLICK_WINDOW:
            clicks.setdefault((user, item, earlier.max()), (item, time))
    return np.array(list(clicks.values())).T


def faded(items, times, now):
    ages = (now - times)[times < now]
    sums = [np.bincount(items[times < now], 0.5 ** (ages / life), ITEMS) for life in HALF_LIVES.values()]
    return np.stack(sums, axis=1)


def timeline_of(rows, events):
    layer = Shown.of(rows.with_clicks(events.user, events.item, events.time))
    return Timeline((events,), USERS, ITEMS, shown=(layer,))


@pytest.mark.parametrize("seed", range(4))
def test_a_shown_list_sees_exactly_what_came_before_it(seed):
    rows, events = random_rows(seed)
    clicks = plain_clicks(rows, events)
    lists = ShownLists.of(timeline_of(rows, events), rows.with_clicks(events.user, events.item, events.time), ())
    assert len(lists) > 20
    amounts = lists.past.shown_counts(EVERY_ITEM.repeat(len(lists), 0)).amounts
    seen = lists.past.impressions()
    for row, (user, now) in enumerate(zip(lists.past.user, lists.past.time, strict=True)):
        np.testing.assert_allclose(amounts[row][:, SHOWN], faded(rows.item, rows.time, now), rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(amounts[row][:, CLICKED], faded(*clicks, now), rtol=1e-4, atol=1e-6)
        own = rows.item[(rows.user == user) & (rows.time < now)]
        assert seen.items[seen.rows == row].tolist() == own[-kept.USER_IMPRESSIONS :].tolist()


@pytest.mark.parametrize("seed", range(4))
def test_arrivals_in_any_order_give_the_same_counts(seed, monkeypatch):
    monkeypatch.setattr(kept, "SINGLE_ROWS", 20)
    monkeypatch.setattr(kept, "USER_IMPRESSIONS", 1000)
    monkeypatch.setattr(kept, "_SMALL_LAYER", 1)
    rows, events = random_rows(seed)
    live = Timeline((events.take(slice(1)),), USERS, ITEMS)
    batches = [rows.take(part) for part in np.array_split(np.arange(len(rows)), 20)]
    later = [events.take(part) for part in np.array_split(np.arange(1, len(events)), 20)]
    for is_event in np.random.default_rng(seed).permutation(40) < 20:
        live = live.appended(later.pop(0)) if is_event else live.with_impressions(batches.pop(0))
    request = np.array([0]), np.array([21 * HOUR])
    found, expected = (each.live(*request).shown_counts(EVERY_ITEM) for each in (live, timeline_of(rows, events)))
    np.testing.assert_allclose(found.amounts, expected.amounts, rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(found.first, expected.first)


def test_what_is_kept_does_not_grow_with_the_rows_and_never_shows_a_later_one():
    sizes = []
    for count in (9_000, 90_000):
        rows, events = random_rows(0, count)
        layer = Shown.of(rows).compact()
        sizes.append(len(layer.tally) + len(layer.seen))
        timeline = Timeline((events,), USERS, ITEMS, shown=(layer,))
        assert timeline.live(np.array([0]), np.array([LATEST])).times_shown().sum() == count
        early = timeline.live(np.array([0]), np.array([HOUR])).shown_counts(EVERY_ITEM)
        assert early.amounts[..., ALL_SHOWN].sum() <= np.count_nonzero(rows.time <= HOUR)
    assert max(sizes) <= kept.SINGLE_ROWS + ITEMS + USERS * kept.USER_IMPRESSIONS


def test_a_test_sees_a_login_only_from_its_own_time_on():
    rows = [(f"u{day % 3}", None, "filler", day) for day in range(1, 29)]
    rows += [("ann", None, "own", 2), (None, "v", "a", 3), (None, "v", "b", 21), ("ann", None, "c", 22)]
    rows += [("ann", "v", "d", 24)]
    frame = pd.DataFrame(rows, columns=["user", "anonymous_id", "item", "day"])
    frame["time"] = pd.to_datetime(frame.pop("day"), unit="D")
    split = split_log(read_noted(frame, ReadOptions(), Callback()), Protocol(cuts=(15 * 24 * HOUR, 20 * 24 * HOUR)))
    targets = targets_of(split, TEST)
    history = targets.past.history()
    seen = {
        item: split.items.decode(history.items[history.rows == row])
        for row, item in enumerate(split.items.decode(targets.items))
    }
    assert (seen["b"], seen["c"], seen["d"]) == (["a"], ["own"], ["own", "a", "b", "c"])
