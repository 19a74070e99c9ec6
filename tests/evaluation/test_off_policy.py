import numpy as np
import pytest

from ensue.errors import EnsueError
from ensue.evaluation.off_policy import Weighted, reward_model

ITEMS = 12
RATES = np.linspace(0.02, 0.3, ITEMS)


def logged(random, count, explore=0.3):
    """One place, which holds item 0 or a draw: the items, their clicks and their propensities."""
    items = np.where(random.random(count) < explore, random.integers(ITEMS, size=count), 0)
    return items, random.random(count) < RATES[items], explore / ITEMS + (1 - explore) * (items == 0)


def test_figures_by_hand():
    sample = Weighted(np.array([1, 0, 1, 0]), np.array([2.0, 1.0, 0.0, 2.0]), np.arange(4))
    assert sample.ips().value == 0.5
    assert sample.snips().value == 0.4
    assert sample.doubly_robust(np.full(4, 0.5), np.full(4, 0.25)).value == 0.25 + (1 - 0.5 - 1) / 4
    assert sample.effective_size == pytest.approx(25 / 9)


def test_intervals_cover_the_true_rate_and_are_no_wider_than_needed():
    random = np.random.default_rng(0)
    estimates = []
    for _ in range(200):
        items, clicks, propensities = logged(random, 4000)
        new = np.where(random.random(4000) < 0.5, 0, 3)
        requests = np.arange(4000)
        sample = Weighted(clicks, (items == new) / propensities, requests)
        predict = reward_model(items, np.ones(4000), clicks, requests)
        found = sample.ips(), sample.snips(), sample.doubly_robust(predict(items), predict(new))
        estimates.append([(each.value, each.low, each.high) for each in found])
    value, low, high = np.array(estimates).T
    truth = RATES[[0, 3]].mean()
    assert (((low <= truth) & (truth <= high)).mean(1) >= 0.92).all()
    assert value.mean(1) == pytest.approx(truth, rel=0.08)
    assert ((high - low).mean(1) < 1.3 * 2 * 1.96 * value.std(1)).all()


def test_the_reward_model_never_sees_the_click_that_it_predicts():
    items, clicks, _ = logged(np.random.default_rng(1), 500)
    before = reward_model(items, np.ones(500), clicks, np.arange(500))(items)
    clicks[7] ^= True
    after = reward_model(items, np.ones(500), clicks, np.arange(500))(items)
    assert after[7] == before[7] and after[8] != before[8]


@pytest.mark.parametrize(
    ("weights", "words"),
    [([1.0] * 500 + [0.0] * 500, "only 50%"), ([100.0] * 10 + [0.0] * 990, "worth 10 "), ([2.0] * 1000, "2.00 times")],
)
def test_logs_that_cannot_tell_are_refused(weights, words):
    with pytest.raises(EnsueError, match=words):
        Weighted(np.zeros(1000), np.array(weights), np.arange(1000)).require_support()
