import shutil

import numpy as np
import pandas as pd
import pytest

from ensue import Recommender, compare
from ensue.data.query import Query
from ensue.engine.engine import Request
from ensue.errors import EnsueError
from ensue.models.ranker import learning
from ensue.report.names import figure
from tests.commands import ensue
from tests.feeds import QUICK, feed

FOR_SHOWN = QUICK | {"shown_share": 0.97}


@pytest.fixture(scope="module", autouse=True)
def few_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "_MOST_STEPS", 80)
        yield


@pytest.fixture(scope="module")
def halves():
    return feed().cut(0.7)


@pytest.fixture(scope="module")
def week(halves):
    return halves[0]


def saved(folders, settings, events, shown):
    path = folders.mktemp("feed") / "feed.ensue"
    Recommender(settings=settings).fit(events, impressions=shown, repeats="allow").save(path)
    return path


@pytest.fixture(scope="module")
def fitted(week, tmp_path_factory):
    return saved(tmp_path_factory, FOR_SHOWN, *week)


@pytest.fixture(scope="module")
def plain(week, tmp_path_factory):
    return saved(tmp_path_factory, QUICK, week.events, None)


def auc(report):
    return report["results"][0]["shown"]["metrics"]["auc"]


def ndcg(report):
    return report["results"][0]["metrics"]["ndcg@10"]


def test_shown_lists_cost_nothing_among_all_items_unless_their_share_is_set(halves, plain, fitted):
    """In this feed the two aims conflict: the most appealing items are shown least."""
    early, late = halves
    default = Recommender(settings=QUICK).fit(early.events, impressions=early.shown, repeats="allow")
    models = Recommender.load(plain), default, Recommender.load(fitted)
    without, by_default, for_shown = (model.evaluate(late.events, impressions=late.shown) for model in models)
    assert ndcg(by_default) > 0.9 * ndcg(without) > ndcg(for_shown)
    assert auc(for_shown) > max(0.7, auc(without) + 0.03)
    assert "far worse" in str(models[2].report) and "far worse" not in str(default.report)


def test_nothing_can_be_learned_from_clicks_at_random():
    """So no click counts for its own list, even one whose event is dated a moment before it."""
    random = feed(1500, signal=0)
    events = random.events.assign(time=random.events.time - pd.Timedelta(seconds=2))
    report = Recommender(settings=FOR_SHOWN).fit(events, impressions=random.shown, repeats="allow").report
    assert abs(auc(report) - 0.5) < 0.07


def test_an_ignored_item_falls_for_that_user_alone(week, fitted):
    model = Recommender.load(fitted)
    best = model.recommend("u1", k=1)["item"][0]
    pairs = [("u1", best), ("u2", best)]
    before = model.score(pairs)["score"].to_numpy()
    times = week.shown.time.max() + pd.to_timedelta([1, 2, 3], "s")
    model.update(impressions=pd.DataFrame({"user": "u1", "item": best, "time": times}))
    falls = before - model.score(pairs)["score"].to_numpy()
    assert falls[0] > falls[1] + 0.3


def test_reasons_state_the_true_click_rate(week, fitted):
    engine = Recommender.load(fitted)._engine
    answers = engine.answer("user", [Request(f"u{n}") for n in range(5)], Query(facts=True))
    rates = week.shown.groupby("item").clicked.mean()
    stated = [
        (fact["figure"], rates[item])
        for answer in answers
        for item, facts in zip(answer.ids, answer.facts, strict=True)
        for fact in facts
        if fact["kind"] == "click_rate"
    ]
    assert stated
    np.testing.assert_allclose(*zip(*stated, strict=True), rtol=0.05)


def test_an_update_brings_the_first_impressions_and_counts_a_file_once(halves, plain, tmp_path):
    late = halves[1]
    path = shutil.copy(plain, tmp_path)
    late.events.to_csv(tmp_path / "events.csv", index=False)
    late.shown.drop(columns="clicked").to_csv(tmp_path / "shown.csv", index=False)
    command = "update", path, tmp_path / "events.csv", "--impressions", tmp_path / "shown.csv", "--force"
    assert "among all items" in ensue(*command).err
    assert f"Skipped {len(late.shown):,} impressions" in ensue(*command).err
    engine = Recommender.load(path)._engine
    assert engine.artifact.models["user"].uses_impressions
    assert engine.timeline.live(np.array([0]), np.array([2**62])).times_shown().sum() == len(late.shown)


def test_erasure_covers_impressions_also_in_a_later_fit(week, fitted, tmp_path):
    path = tmp_path / "feed.ensue"
    model = Recommender.load(fitted)
    user, item = model._engine.code("user", "u1"), model._engine.code("item", "i3")
    model.update(forget="u1", forget_items="i3").save(path)
    shown = Recommender.load(path)._engine.artifact.dataset.shown
    assert user not in shown.seen.user and item not in shown.seen.item and item not in shown.tally.item
    week.events.to_csv(tmp_path / "events.csv", index=False)
    week.shown.to_csv(tmp_path / "shown.csv", index=False)
    output = ensue(
        "fit", tmp_path / "events.csv", "--impressions", tmp_path / "shown.csv", "--model", "popular", "--out", path
    )
    assert "popular does not learn from impressions" in output.err and "shown lists" in output.out
    dataset = Recommender.load(path)._engine.artifact.dataset
    assert "u1" not in dataset.users.texts and "i3" not in dataset.items.texts


def test_a_comparison_has_the_figures_within_lists(week, tmp_path):
    table = compare(week.events, ["popular", "trending"], impressions=week.shown, repeats="exclude")
    events, shown, page = (tmp_path / name for name in ("events.csv", "shown.csv", "report.html"))
    week.events.to_csv(events, index=False)
    week.shown.to_csv(shown, index=False)
    ensue("compare", events, "--models", "popular", "--impressions", shown, "--repeats", "exclude", "--report", page)
    section = page.read_text().partition("Within shown lists")[2].partition("</section>")[0]
    assert figure(table.set_index("model")["shown_auc"]["popular"]) in section
    assert table["shown_auc"].between(0.5, 1).all() and table["shown_ndcg@10"].between(0, 1).all()
    with pytest.raises(EnsueError, match="only by time"):
        compare(week.events, ["popular"], impressions=week.shown, split="last")
