from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue import limits
from ensue.data.dataset import Dataset
from ensue.data.ordering import ordered_events, row_order
from ensue.data.task import Feedback
from ensue.errors import EnsueError
from tests.logs import make_log

ROWS = st.lists(
    st.tuples(st.sampled_from("abc"), st.sampled_from("xyz"), st.sampled_from((0, 1000, 2000))), min_size=1, max_size=20
)


def dataset_of(log, together=False):
    events = ordered_events(log, row_order(log, together))
    return Dataset(events, log.users, log.items, clock=log.clock, ties_together=together).knowing(log)


def rows_of(dataset):
    events = dataset.events
    return list(zip(dataset.users.decode(events.user), dataset.items.decode(events.item), events.time, strict=True))


@given(ROWS, ROWS, st.booleans())
def test_extending_is_the_union_of_multisets(first, second, together):
    dataset = dataset_of(make_log(first), together)
    longer, added = dataset.extended(make_log(second))
    assert Counter(rows_of(longer)) == Counter(first) | Counter(second)
    assert len(added) == len(longer.events) - len(first)
    assert sorted(order := list(zip(longer.events.time, longer.events.sequence, strict=True))) == order
    assert len(longer.extended(make_log(second))[1]) == 0
    assert Counter(rows_of(dataset)) == Counter(first)


@given(ROWS)
def test_an_erased_id_leaves_no_events_and_no_keys(pairs):
    log = replace(make_log([(*row[:2], time) for time, row in enumerate([*pairs, ("d", "x")])]), clock=False)
    dataset, _ = dataset_of(log).without("user", ["a"])
    erased = [text == "a" for text in log.users.decode(log.user)]
    assert "a" not in dataset.users.texts and len(dataset.events) == np.count_nonzero(
        dataset.events.fields["key"]
    ) == erased.count(False)
    assert dataset.is_new(log).tolist() == erased


def test_the_limit_on_events_holds_for_updates(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EVENTS", 1)
    with pytest.raises(EnsueError, match="at most 1 events"):
        dataset_of(make_log([("a", "x", 1)])).extended(make_log([("a", "x", 2000)]))


def typed_log(rows):
    """From (user, item, time, type, value) rows, with the log's own type codes."""
    types = tuple(sorted({row[3] for row in rows}))
    fields = {
        "type": np.array([types.index(row[3]) for row in rows], dtype=np.int16),
        "value": np.array([row[4] for row in rows], dtype=np.float32),
    }
    return replace(make_log([row[:3] for row in rows]), fields=fields, types=types)


def typed_dataset(rows, together=False):
    log = typed_log(rows)
    return replace(dataset_of(log, together), feedback=Feedback(log.types, ("view",), has_values=True))


def typed_rows_of(dataset):
    types = [dataset.feedback.types[code] for code in dataset.events.fields["type"]]
    values = [None if np.isnan(value) else value for value in dataset.events.fields["value"].tolist()]
    return [(*row, *fields) for row, *fields in zip(rows_of(dataset), types, values, strict=True)]


EVERY_TYPE = [("a", "x", 0, name, None) for name in ("buy", "cart", "view")]
TYPED_ROWS = st.lists(
    st.tuples(*map(st.sampled_from, ("ab", "xy", (0, 1000), ("buy", "cart", "view"), (None, 0.0, -0.0, 4.5)))),
    min_size=1,
    max_size=20,
)


@given(TYPED_ROWS, TYPED_ROWS, st.booleans())
def test_type_and_value_belong_to_an_events_identity(first, second, together):
    longer, _ = typed_dataset(EVERY_TYPE + first, together).extended(typed_log(second))
    assert Counter(typed_rows_of(longer)) == Counter(EVERY_TYPE + first) | Counter(second)


def test_a_log_without_types_doubles_nothing_and_adds_the_first_target_type():
    longer, added = typed_dataset(EVERY_TYPE).extended(make_log([("a", "x", 0)] * 3 + [("a", "y", 1)]))
    assert (len(added), typed_rows_of(longer)[-1]) == (1, ("a", "y", 1, "view", None))


def test_types_that_the_model_cannot_read_are_refused():
    with pytest.raises(EnsueError, match=r"no event type 'like'.*buy, cart, view"):
        typed_dataset(EVERY_TYPE).extended(typed_log([("a", "x", 1, "like", None)]))
    with pytest.raises(EnsueError, match="fitted without event"):
        dataset_of(make_log([("a", "x", 1)])).extended(typed_log(EVERY_TYPE))


@pytest.mark.parametrize(
    ("stored", "later", "users"),
    [
        (["7.0", "8.0"], ["7"], 2),
        (["7.0", "8"], ["7", "9"], 3),
        (["7.0", "7.5"], ["7"], 3),
        (["7.0"], ["7", "7.0"], 2),
    ],
)
def test_whole_numbers_that_were_stored_with_a_decimal_point_go_on_matching(stored, later, users):
    dataset = dataset_of(make_log([(user, "x", 0) for user in stored]))
    assert len(dataset.extended(make_log([(user, "x", 1) for user in later]))[0].users) == users
