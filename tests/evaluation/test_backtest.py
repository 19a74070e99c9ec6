from datetime import timedelta

import numpy as np
import pytest

import ensue as package
from ensue.data.clock import DAY, SECOND
from ensue.evaluation.protocol import Protocol
from ensue.training.run import Run
from ensue.workflows.backtest import backtest
from ensue.workflows.lineup import Variant
from tests.commands import chain, ensue, frame, refused, write_csv
from tests.logs import chain_rows, make_log, quick_settings

MIDNIGHT = 1_704_067_200  # 1 January 2024
ROWS = chain()


def at(day, hour=12):
    return MIDNIGHT + 3600 * (24 * day + hour)


def run(name, rows, **protocol):
    lineup = [Variant(name, name, quick_settings(name))]
    return backtest(make_log(rows), lineup, Protocol(repeats="exclude", **protocol), Run(), 14 * DAY, 3)


def test_a_list_knows_only_what_came_before_its_midnight(tmp_path):
    rows = [("a", "old", at(0)), ("b", "old", at(0)), ("c", "other", at(0))]
    rows += [("d", "old", at(1, 0)), *((user, "news", at(1, hour)) for hour, user in enumerate("efgh", 1))]
    rows += [("i", "news", at(3)), ("i", "old", at(3, 13))]
    words = "backtest", write_csv(tmp_path / "log.csv", rows), "--every", "1d", "--periods", 3, "--models", "popular"
    report = ensue(*words, "-k", 1, "--json").json
    first, empty, last = report["periods"]
    assert (first["start"], first["end"], empty["results"]) == ("2024-01-02T00:00:00Z", "2024-01-03T00:00:00Z", [])
    assert (first["results"][0]["metrics"]["recall@1"], first["results"][0]["unreachable"]) == (1 / 5, 4)
    assert first["results"][0]["groups"]["new_items"]["targets"] == 4
    assert last["results"][0]["metrics"]["recall@1"] == 1 / 2
    assert report["results"][0]["metrics"]["recall@1"] == (1 + 1 / 2) / 6
    compared = ensue("compare", words[1], *words[-2:], "--cuts", f"{at(1)},{at(1)}", "--json").json
    assert report.keys() == compared.keys() | {"periods"}
    assert "1 of the 3 periods have no targets" in ensue(*words).out


@pytest.mark.parametrize("name", ["trending", "transitions", "sasrec"])
def test_a_periods_events_change_none_of_its_lists(name):
    rows = chain_rows()
    outcome = run(name, rows)
    start = outcome.periods[1].start
    rng = np.random.default_rng(0)
    changed = run(name, [(user, item if time < start else f"i{rng.integers(30)}", time) for user, item, time in rows])
    lists = [[period.results[0].evaluation.lists for period in each.periods] for each in (outcome, changed)]
    assert [np.array_equal(*pair) for pair in zip(*lists, strict=True)] == [True, True, False]


@pytest.mark.filterwarnings("ignore::UserWarning")  # some users are new
def test_a_backtests_list_is_the_one_that_fit_and_update_would_serve():
    outcome = run("transitions", chain_rows())
    result, (first, second, _) = outcome.periods[1].results[0], outcome.periods
    model = package.Recommender("transitions", result.settings)
    model.fit(frame([row for row in ROWS if row[2] * SECOND < first.start]), split="none", repeats="exclude")
    model.update(frame([row for row in ROWS if row[2] * SECOND < second.start]), force=True)
    served = model.recommend(outcome.split.users.decode(result.evaluation.users), at=second.start // SECOND, ahead=True)
    assert served["item"].tolist() == outcome.split.items.decode(result.evaluation.lists.ravel())


def test_samples_and_two_sides():
    whole, sample = (run("popular", chain_rows(), two_sided=True, max_targets=most) for most in (None, 60))
    assert [result.side for result in sample.results] == ["user", "item"]
    for part, everything in zip(sample.results, whole.results, strict=True):
        assert part.targets < part.sampled_from == everything.targets
    assert sum(result.targets for period in sample.periods for result in period.results) == sum(
        result.targets for result in sample.results
    )


def test_from_python():
    table = package.backtest(frame(ROWS), "popular", every=timedelta(weeks=1), periods=2, repeats="exclude")
    assert table["period"][0] == "mean" and table["targets"][0] == table["targets"][1:].sum()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--every", "soon"], "as in 7d"),
        (["--every", "0d"], "as in 7d"),
        (["--every", "999999999999w"], "100 years"),
        (["--periods", 0], "--periods"),
        (["--periods", 99], "leave no events to learn from"),
        (["--time-col", "none"], "by the clock"),
        (["--min-history", 999], "leaves no targets"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, words):
    assert words in refused("backtest", write_csv(tmp_path / "log.csv", ROWS), *flags)
