"""Intervals cover what they claim, however few the users, and agree with their p values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue.evaluation.metrics import intervals, paired_test
from tests.commands import chain, ensue, write_csv


def sample(rng, users, rate, spread):
    """(values, their users). Users differ in their hit rates, and by `spread` in their numbers of targets."""
    owners = np.repeat(np.arange(users), np.ceil(rng.lognormal(0, spread, users)).astype(int))
    rates = rng.beta(2 * rate, 2 * (1 - rate), users)
    return (rng.random(len(owners)) < rates[owners]) * 1.0, owners


@pytest.mark.parametrize("users", [1, 5, 10, 30, 100])
@pytest.mark.parametrize(("rate", "spread"), [(0.02, 0), (0.2, 0), (0.2, 1.3), (0.9, 1)])
def test_intervals_cover_95_percent(users, rate, spread):
    rng = np.random.default_rng(users)
    drawn = (sample(rng, users, rate, spread) for _ in range(400))
    bounds = [intervals({"hr": values}, owners)["hr"] for values, owners in drawn]
    assert np.mean([low <= rate <= high for low, high in bounds]) >= 0.95


@pytest.mark.parametrize("users", [400, 200_000])
def test_an_interval_is_as_wide_as_the_users_make_it(users):
    hits = (np.random.default_rng(0).random(users) < np.linspace(0, 0.6, users)).astype(float)
    low, high = intervals({"hr": hits}, np.arange(users))["hr"]
    assert (low + high) / 2 == pytest.approx(hits.mean(), abs=0.1 * (high - low))
    assert high - low == pytest.approx(2 * 1.96 * hits.std() / users**0.5, rel=0.08)
    # More targets of the same users say nothing new.
    assert intervals({"hr": hits.repeat(3)}, np.arange(users).repeat(3))["hr"] == pytest.approx([low, high])


@given(st.lists(st.tuples(st.sampled_from([0, 0.3, 1]), st.integers(0, 12)), min_size=1, max_size=60))
def test_the_mean_lies_in_its_interval_and_a_gap_is_clear_exactly_when_its_interval_lacks_0(rows):
    values, users = map(np.array, zip(*rows, strict=True))
    low, high = intervals({"m": values}, users)["m"]
    assert 0 <= low <= values.mean() <= high <= 1
    for gap in paired_test(np.stack([values, -values]), np.zeros(len(values)), users):
        assert gap.low <= gap.mean <= gap.high
        assert gap.is_clear == (gap.low > 0 or gap.high < 0)


@pytest.mark.parametrize("users", [5, 10, 30, 100])
def test_the_interval_of_a_gap_covers_95_percent(users):
    rng = np.random.default_rng(users)
    owners = np.repeat(np.arange(users), rng.integers(1, 4, users))
    gaps = rng.choice([-1.0, 0, 1], (1000, len(owners)), p=[0.03, 0.87, 0.1])
    found = paired_test(gaps, np.zeros(len(owners)), owners)
    assert np.mean([gap.low <= 0.07 <= gap.high for gap in found]) >= 0.95


def test_the_paired_test_counts_users_and_not_targets():
    ones, zeros = np.ones((1, 300)), np.zeros(300)
    assert paired_test(ones, zeros, np.arange(300))[0].p < 0.001
    assert paired_test(ones, zeros, np.arange(300) % 3)[0].p == pytest.approx(2 / 2**3, abs=0.04)
    same = paired_test(ones, ones[0], np.arange(300))[0]
    assert (same.mean, same.p) == (0, 1) and -0.01 < same.low < 0 < same.high < 0.01


def test_the_paired_test_rarely_finds_a_gap_between_equals():
    values = np.random.default_rng(0).uniform(-1, 1, (1000, 400))
    found = paired_test(values, np.zeros(400), np.arange(400) // 2)
    assert 0.02 < np.mean([gap.is_clear for gap in found]) <= 0.05


def test_the_caveat_counts_users(tmp_path):
    log = write_csv(tmp_path / "log.csv", chain(users=5, length=300))
    report = ensue("compare", log, "--models", "popular", "--split", "ratio", "--repeats", "allow", "--json").json
    assert report["results"][0]["targets"] > 100
    assert any("few users (5)" in caveat["message"] for caveat in report["caveats"])
