"""What requests see, against plain loops over the rows."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ensue.data import past as past_module
from ensue.data.events import Events
from ensue.data.past import Past, Timeline
from ensue.models.transformer.sequences import Sequences, Tokens

ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(0, 8)), min_size=1, max_size=25)
LAYERS = st.lists(ROWS, min_size=1, max_size=4)
REQUESTS = st.lists(st.tuples(st.integers(-1, 4), st.integers(0, 10), st.integers(0, 40)), min_size=1, max_size=6)


def events_of(rows, first=0):
    return Events.from_rows(*zip(*rows, strict=True), first_sequence=first)


def past_of(layers, requests, side="user"):
    """(past, rows), where rows are (time, sequence, asker, partner) in order."""
    timeline, count = Timeline.of(events_of(layers[0])), len(layers[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(past_module, "_SMALL_LAYER", 2)
        for layer in layers[1:]:
            timeline, count = timeline.appended(events_of(layer, count)), count + len(layer)
    user, cutoff, sequence = map(np.array, zip(*requests, strict=True))
    flat = enumerate(row for layer in layers for row in layer)
    rows = sorted((time, number, *(pair if side == "user" else pair[::-1])) for number, (*pair, time) in flat)
    return Past(timeline.seen_from(side), user, cutoff, cutoff, sequence), rows


@given(LAYERS, REQUESTS, st.sampled_from(["user", "item"]), st.sampled_from([None, 1, 3]), st.integers(-1, 2))
def test_histories(layers, requests, side, longest, hidden):
    past, rows = past_of(layers, requests, side)
    past = past.without(np.full(len(past), hidden)) if hidden >= 0 else past
    history = past.history(longest)
    for row, (user, *cutoff) in enumerate(requests):
        own = [(item, time) for time, number, asker, item in rows if asker == user and [time, number] < cutoff]
        own = [event for place, event in enumerate(own) if len(own) - 1 - place != hidden]
        found = history.take(np.array([row]))
        assert list(zip(found.items, found.times, strict=True)) == own[-(longest or 999) :]
        assert past.lengths[row] == len(own)


@given(LAYERS, REQUESTS, st.sampled_from(["user", "item"]), st.booleans())
def test_activity(layers, requests, side, named):
    past, rows = past_of(layers, requests, side)
    items = [2, -1, 0, 9] if named else list(range(past.n_items))
    activity = past.activity(np.tile(items, (len(past), 1)) if named else None)
    found = np.stack([activity.count(), activity.decayed(2), activity.since_latest(), activity.since_first()], axis=2)
    for row, (_, cutoff, _) in enumerate(requests):
        seen = [(time, item) for time, _, _, item in rows if time < cutoff]
        for column, wanted in enumerate(items):
            ages = [seen[-1][0] - time for time, item in seen if item == wanted]
            plain = len(ages), sum(0.5 ** (age / 2) for age in ages), min(ages, default=math.inf), max(ages, default=0)
            assert_allclose(found[row, column], plain, rtol=1e-4)


@given(LAYERS, REQUESTS, st.integers(0, 2))
def test_items_with_a_visible_event(layers, requests, first):
    past, rows = past_of(layers, requests)
    first = min(first, past.n_items)
    for found, (user, cutoff, sequence) in zip(past.has_events(first), requests, strict=True):
        seen = {item for time, n, asker, item in rows if (time, n) < (cutoff, sequence * (asker == user))}
        assert found.tolist() == [item in seen for item in range(first, past.n_items)]


def test_a_live_request_sees_its_own_instant():
    past = Timeline.of(events_of([(0, 0, 5), (1, 0, 5)])).live(np.array([0, 0]), np.array([4, 5]))
    assert (past.lengths.tolist(), past.activity().count().tolist()) == ([0, 1], [[0], [2]])


@given(ROWS, st.booleans(), st.integers(1, 5), st.integers(0, 9))
def test_windows_make_every_step_a_target_once(rows, baskets, longest, seed):
    steps = {}  # by user, then by step
    for number, (user, item, time) in sorted(enumerate(rows), key=lambda each: each[1][2]):
        steps.setdefault(user, {}).setdefault((time, 0 if baskets else number), []).append(item)
    wanted = []
    for user, own in sorted(steps.items()):
        earlier = [[], *own.values()]
        wanted += [(user, earlier[n], time, sum(map(len, earlier[: n + 1]))) for n, (time, _) in enumerate(own)]

    sequences = Sequences.of_events(events_of(rows), baskets)
    windows = sequences.windows(longest, np.random.default_rng(seed))
    tokens = Tokens.of(sequences, windows)
    read = [each.tolist() for each in np.split(tokens.items, np.cumsum(tokens.sizes)[:-1])]
    found = list(zip(windows[tokens.window, 0], read, tokens.request_time, tokens.earlier, strict=True))
    assert [found[token] for token in np.argsort(tokens.step)] == wanted
    assert 1 <= windows[:, 2].min() <= windows[:, 2].max() <= longest
