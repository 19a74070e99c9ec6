"""What one id, or one stray event, can do to everyone's lists; and what a server has to work out for itself."""

import numpy as np
import pytest

from ensue.data.clock import DAY, MINUTE
from ensue.data.events import Events
from ensue.data.statistics import known_statistics
from ensue.engine.engine import Engine, Request
from ensue.storage.model_file import load
from tests.commands import fitted_file, lists, write_csv
from tests.logs import chain_rows
from tests.server.support import write_model

USERS = [f"u{number}" for number in range(20)]


@pytest.fixture(scope="module", params=["auto", "trending"])
def model(request, tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("trends") / "model.ensue", request.param, chain_rows(users=40))


def scores_after(model, users, item, first_gap):
    """Everyone's scores of all items, after each of `users` has chosen `item`, a moment apart."""
    engine = Engine(load(model))
    end = engine.timeline.latest
    for number, user in enumerate(users):
        engine.record([user], [item], [end + first_gap - len(users) + number])
    items = [engine.ids["item"].texts] * len(USERS)
    answers = engine.score("user", [Request(user, end + first_gap) for user in USERS], items)
    return np.array([answer.scores for answer in answers]), engine.code("item", item)


def test_one_id_counts_once_and_a_hundred_people_count(model):
    once, item = scores_after(model, ["new"], "i7", MINUTE)
    repeated, _ = scores_after(model, ["new"] * 100, "i7", MINUTE)
    crowd, _ = scores_after(model, [f"new{number}" for number in range(100)], "i7", MINUTE)
    np.testing.assert_allclose(repeated, once, atol=1e-3)
    assert (crowd[:, item] > once[:, item]).all()


@pytest.mark.parametrize("events", [1, 100])
def test_a_stranger_a_year_later_moves_no_score(model, events):
    before, _ = scores_after(model, [], "i7", 365 * DAY)
    after, _ = scores_after(model, ["new"] * events, "i7", 365 * DAY)
    np.testing.assert_allclose(after, before, atol=1e-5)


@pytest.mark.parametrize("users", [1, 7])
def test_a_stray_row_does_not_lead_the_smallest_log(tmp_path, users):
    rows = [(f"u{month % users}", f"i{month % 3}", f"2025-0{month + 1}-01") for month in range(7)]
    model = fitted_file(write_csv(tmp_path / "log.csv", [*rows, ("u0", "stray", "2099-01-01")]), model="trending")
    assert lists(model, "--user", "nobody", "-k", 3).column("item") == ["i0", "i2", "i1"]


def test_a_server_looks_statistics_up_and_derives_nothing_from_the_log(model):
    engine = Engine(load(model, mapped=True))
    base = engine.timeline.base
    stored = set(known_statistics(base))
    for user in USERS[:3]:
        engine.record([user], ["i1"], [engine.timeline.latest + 1])
        engine.answer("user", [Request(user)])
    assert stored == set(known_statistics(base)) != set()
    derived = [value for _, value in base._derived.values() if isinstance(value, np.ndarray | Events)]
    assert max(map(len, derived)) == base.n_items + 1
