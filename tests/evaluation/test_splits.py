import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue.data.clock import SECOND
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import TEST, TRAIN, VALIDATION, split_log
from ensue.evaluation.targets import targets_of
from tests.logs import START, chain_rows, make_log

LOGS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(0, 25)), min_size=1, max_size=90)


def in_seconds(rows):
    """Like rows within a microsecond would be copies of one event."""
    return [(user, item, time * SECOND) for user, item, time in rows]


def split_of(rows, **protocol):
    return split_log(make_log(rows), Protocol(**protocol))


def requests(split, phase=TEST):
    """(history, targets) of each request, as ids."""
    targets = targets_of(split, phase)
    history = targets.past.history()
    return [
        (split.items.decode(history.items[history.rows == row]), split.items.decode(targets.items[targets.rows == row]))
        for row in range(len(targets.past))
    ]


def test_seconds_that_float32_cannot_tell_apart():
    split = split_of([("u", item, START + n * SECOND) for item, n in (("b", 2), ("a", 1), ("c", 3))], split="last")
    assert (requests(split, VALIDATION), requests(split)) == ([(["a"], ["b"])], [(["a", "b"], ["c"])])


def test_tied_events_keep_their_rows_order_or_see_nothing_of_each_other():
    rows = [("u", "x", 1), ("u", "z", 5), ("u", "a", 5), ("u", "m", 5)]
    in_order = requests(split_of(rows, cuts=(5, 5), ties="order"))
    assert in_order == [(["x"], ["z"]), (["x", "z"], ["a"]), (["x", "z", "a"], ["m"])]
    ((history, basket),) = requests(split_of(rows, cuts=(5, 5), ties="together"))
    assert (history, sorted(basket)) == (["x"], ["a", "m", "z"])


def test_a_target_sees_others_events_strictly_before_it():
    rows = [("other", "x", time) for time in (10, 20, 30)] + [("u", "y", time) for time in (1, 5, 10, 25, 30, 31)]
    split = split_of(in_seconds(rows), cuts=(5 * SECOND, 5 * SECOND), ties="order")
    past = targets_of(split, TEST).past
    counts = past.activity().count()[past.user == split.users.encode(["u"]), split.items.encode(["x"])]
    assert counts.tolist() == [0, 0, 2, 2, 3]


@given(LOGS)
def test_a_time_split_never_divides_an_instant(rows):
    split = split_of(rows)
    assert (np.diff(split.phase) >= 0).all() and (np.diff(split.events.time)[np.diff(split.phase) > 0] > 0).all()
    assert split.counts[TRAIN] and (split.counts[TEST] or "no estimate" in split.notes[-1])


def test_a_time_split_is_80_10_10():
    assert split_of(chain_rows(users=50, length=10)).counts == [400, 50, 50]


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 9, 10, 11, 20, 33])
def test_the_sizes_of_per_user_splits(length):
    rows = [("u", step, step) for step in range(length)]
    train, test = math.ceil(7 * length / 10), length // 5
    assert split_of(rows, split="ratio").counts == [train, length - train - test, test]
    assert split_of(rows, split="last").counts == ([length - 2, 1, 1] if length > 2 else [length, 0, 0])


def test_ratio_judges_one_list_against_the_set():
    rows = [("u", item, step) for step, item in enumerate("abcdefghijklxyx")]
    assert requests(split_of(rows, split="ratio")) == [(list("abcdefghijkl"), ["x", "y"])]


def test_last_holds_out_whole_baskets():
    rows = [("u", item, time) for item, time in zip("abcde", (1, 2, 2, 3, 3), strict=True)]
    assert split_of(rows, split="last", ties="together").counts == [1, 2, 2]


@pytest.mark.parametrize("kind", ["last", "ratio"])
def test_others_held_out_events_are_never_visible(kind):
    rows = [("early", "x", time) for time in range(10)] + [("late", "y", time) for time in range(20, 30)]
    split = split_of(rows, split=kind)
    seen = [targets_of(split, phase).past.activity().count()[-1, 0] for phase in (VALIDATION, TEST)]
    assert seen == ([8, 9] if kind == "last" else [7, 8])


@given(LOGS, st.integers(1, 3), st.sampled_from(["user", "item"]))
def test_min_history_counts_both_parties(rows, least, side):
    rows = [(0, 0, 0)] + [(user, item, time) for time, (user, item, _) in enumerate(rows, start=1)]
    earlier = [[sum(each[n] == row[n] for each in rows[: row[2]]) for n in (0, 1)] for row in rows]
    targets = targets_of(split_of(in_seconds(rows), cuts=(1, 1), min_history=least), TEST, side)
    assert list(targets.past.time // SECOND) == [time for time, counts in enumerate(earlier) if min(counts) >= least]


def test_automatic_choices_are_made_and_told():
    def chosen(rows, **protocol):
        split = split_of(in_seconds(rows), **protocol)
        assert f"--repeats {split.protocol.repeats}" in " ".join(split.notes)
        return split.protocol.ties, split.protocol.repeats

    assert chosen([("u", step % 19, step) for step in range(20)]) == ("order", "allow")
    assert chosen([("u", step % 20, step // 2) for step in range(21)]) == ("together", "exclude")
    assert chosen([("u", step, step // 2) for step in range(20)], split="last") == ("order", "exclude")


def test_the_hash_tells_splits_apart():
    rows = chain_rows()
    splits = split_of(rows), split_of(rows[::-1]), split_of(rows[1:]), split_of(rows, split="last")
    same, reversed_rows, *others = (split.describe()["hash"] for split in splits)
    assert same == reversed_rows and len({same, *others}) == 3
