"""The models that only count."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue.data.clock import DAY, HOUR, SECOND, WEEK
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.evaluation.splits import TEST
from ensue.models.baselines import transitions
from ensue.models.baselines.transitions import count_transitions
from tests.logs import START, chain_rows, fit, ndcg, scores


def live_scores(name, rows, settings, user=0, later=0):
    trial, split = fit(name, rows, settings, split="none")
    timeline = split.timeline(TEST)
    return scores(trial.models["user"], timeline.live(np.array([user]), np.array([timeline.latest + later])))[0]


ROWS = [("a", "x", START), ("b", "x", START), ("c", "x", START + DAY), ("a", "y", START + 2 * DAY)]


def test_counts_trends_and_recency():
    assert live_scores("popular", ROWS, {}).tolist() == [3, 1]
    assert live_scores("trending", ROWS, {"half_life_days": 1}) == pytest.approx([0.25 + 0.25 + 0.5, 1])
    assert live_scores("recency", ROWS, {}) == pytest.approx([1 / 86401, 1])


def test_trends_outlast_the_log():
    assert live_scores("trending", ROWS, {"half_life_days": 1}, later=5000 * WEEK) == pytest.approx([1, 1])


def test_trending_chooses_a_short_half_life_for_fads():
    rng = np.random.default_rng(0)
    rows = [(n, n // 20 + rng.integers(2), START + n * DAY // 20) for n in range(1000)]
    trial, _ = fit("trending", rows, {})
    assert trial.models["user"].settings.half_life_days <= 1
    assert trial.results[0].metrics["ndcg@10"] > 2 * ndcg("popular", rows, {})


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1, max_size=40), st.integers(1, 4))
def test_transition_counts_match_a_loop(pairs, window):
    events = Events.from_rows(*zip(*pairs, strict=True), np.arange(len(pairs)))
    expected = np.zeros((events.n_items, events.n_items))
    for user in range(events.n_users):
        items = events.item[events.user == user]
        for steps in range(1, window + 1):
            np.add.at(expected, (items[:-steps], items[steps:]), steps**-0.5)
    expected = expected + 0.25 * expected.T
    assert count_transitions(events, window, 0.5, 0.25, 99).toarray() == pytest.approx(expected, rel=1e-5)
    pruned = count_transitions(events, window, 0.5, 0.25, 2).toarray()
    assert (pruned > 0).sum(1).max() <= 2
    assert np.sort(pruned)[:, -2:] == pytest.approx(np.sort(expected)[:, -2:], rel=1e-5)


@pytest.mark.parametrize(("dense_items", "compiled"), [(0, "0"), (0, "1"), (100, "1")])
def test_transition_scores_follow_the_formula(monkeypatch, dense_items, compiled):
    monkeypatch.setenv("ENSUE_KERNELS", compiled)
    monkeypatch.setattr("ensue.models.baselines.item_pairs._DENSE_ITEMS", dense_items)
    monkeypatch.setattr(transitions, "_PAIRS_PER_BLOCK", 2)
    rows = [(user, item, START + step) for user, items in enumerate(["abc", "ab"]) for step, item in enumerate(items)]
    settings = {"window": 2, "smoothing": 1, "popularity": -0.5, "recency": 0.5}
    evidence = 2 / 3 * np.log1p([0, 0, 1]) + 1 / 3 * np.log1p([0, 2, 0.5])
    expected = evidence - 0.5 * np.log(np.array([3, 3, 2]) / 8)
    assert live_scores("transitions", rows, settings, user=1) == pytest.approx(expected, rel=1e-5)
    assert live_scores("transitions", rows, settings, user=-1).argmin() == 2


def test_transitions_recover_a_chain():
    rows = chain_rows(users=80, noise=0)
    assert ndcg("transitions", rows, {}, split="last") > 0.95
    assert ndcg("popular", rows, {}, split="last") < 0.4


def test_cooccurrence_is_the_sum_of_cosines_with_the_basket():
    baskets = ["abc", "ab", "ad", "d"]
    rows = [(number, item, START + number) for number, basket in enumerate(baskets) for item in basket]
    trial, split = fit("cooccurrence", rows, {}, ties="together", split="none")
    time = split.events.time[-1:]
    basket = Histories(np.array([2]), split.items.encode("ab"), time.repeat(2))
    found = scores(trial.models["user"], split.timeline(TEST).live(np.array([-1]), time, basket=basket))[0]
    assert found[split.items.encode("cd")] == pytest.approx([3**-0.5 + 2**-0.5, 6**-0.5])


@pytest.mark.parametrize(("pause", "together"), [(60 * SECOND, ["b"]), (3 * HOUR, ["b", "c", "d"])])
def test_without_baskets_a_session_or_else_a_day_stands_in(pause, together):
    times = [0, pause, pause + 3 * HOUR, 2 * pause + 3 * HOUR, 9 * DAY]
    trial, split = fit(
        "cooccurrence", [("u", item, START + time) for item, time in zip("abcde", times, strict=True)], {}, split="none"
    )
    row = trial.models["user"].evidence.toarray()[split.items.encode("a")[0]]
    assert split.items.decode(np.flatnonzero(row)) == ["a", *together]


def test_repeat_puts_own_decayed_counts_first_and_fills_up_by_trend():
    own = [("u", "often long ago", START + n) for n in range(3)] + [("u", "once lately", START + 10 * DAY)]
    others = [(f"v{n}", item, START + 10 * DAY) for n, item in enumerate(["hit", "hit", "hit", "flop"])]
    for half_life, first in ((1, ["once lately", "often long ago"]), (100, ["often long ago", "once lately"])):
        trial, split = fit("repeat", own + others, {"half_life_days": half_life}, repeats="allow", split="none")
        past = split.timeline(TEST).live(split.users.encode("u"), split.events.time[-1:])
        assert split.items.decode(np.argsort(-scores(trial.models["user"], past)[0])) == [*first, "hit", "flop"]
