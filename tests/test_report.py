import base64
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue.core.clock import SECOND
from ensue.errors import EnsueError
from ensue.evaluation.metrics import paired_test
from ensue.evaluation.protocol import Protocol
from ensue.jobs.workflows import compare, variants
from ensue.training.run import Run
from tests.logs import QUICK, chain_rows, make_log

report = pytest.importorskip("ensue.report")
standings = pytest.importorskip("ensue.report.standings")
ODD = '<b>x</b> & "$\\frac$" {{ 7 }}'


def compared(log, models=("popular", "transitions"), settings=None, market=False, **options):
    protocol = Protocol(**options)
    return compare(log, variants(models, settings or {}, protocol), protocol, Run(), market)


def written(outcome, log, folder):
    report.write_report(outcome, log, "log.csv", folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    """(outcome, path) of a two-sided comparison in which every text of the user's looks like markup."""
    log = make_log([(f"<i>{user}</i>", item, time) for user, item, time in chain_rows()])
    log = replace(log, titles={item: f"{ODD} {item}" for item in log.items.texts}, columns={"user": ODD})
    outcome = compared(log, ("popular", "transitions", "tempo"), {"tempo": QUICK}, True, two_sided=True, k=(5, 10))
    outcome.results = [replace(each, model=each.model.replace("transitions", ODD)) for each in outcome.results]
    path = tmp_path_factory.mktemp("report") / "report.html"
    report.write_report(outcome, log, ODD, path)
    return outcome, path


def test_the_page_in_a_browser(market):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH.")
    outcome, path = market
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()] and not complaints
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 8

        assert page.inner_text("h1") == ODD and page.locator("script, b:text-is('x')").count() == 0
        assert ODD in page.inner_text("#samples-user li") and "<i>u" in page.inner_text("#samples-item li")
        for result in outcome.results:
            row = page.locator(f"#results-{result.side} .results tr", has_text=result.model).inner_text()
            low, high = result.intervals["ndcg@5"]
            assert f"{result.metrics['ndcg@5']:.4f}" in row and f"{low:.3f}–{high:.3f}" in row
            assert ("*" in row) == (result.model == "tempo")
            assert not result.ahead or f"{result.ahead['ndcg@5']:.4f}" in row
        assert "better" in page.locator("#results-user .paired tr", has_text=ODD).inner_text()
        assert f"{outcome.market['tempo']['market']['gini_item']:.4f}" in page.inner_text("#market")

        page.click("#details-user summary")
        assert page.is_visible("#details-user table")
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_users_text_stays_text_and_out_of_the_charts(market):
    page = market[1].read_text(encoding="utf-8")
    assert "<b>x" not in page and "<i>u" not in page and "&lt;b&gt;x" in page and "{{ 7 }}" in page
    charts = [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r'base64,([^"]+)"', page)]
    assert len(charts) == 8 and not any("frac" in "".join(chart.itertext()) for chart in charts)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"split": "last", "negatives": 5}, "5 sampled negatives"),
        ({"split": "ratio", "min_history": 2}, "RECALL@10 by popularity"),
        ({"ties": "together", "max_targets": 1}, "a fixed sample of"),
    ],
)
def test_every_split(tmp_path, options, wanted):
    log = make_log(chain_rows())
    outcome = compared(log, **options)
    page = written(outcome, log, tmp_path)
    assert wanted.lower() in page.lower() and outcome.split.describe()["hash"] in page
    assert not re.search(r">[+-]?(nan|inf|None)\b", page)


def test_one_model_that_finds_nothing_in_a_log_without_a_clock(tmp_path):
    log = replace(make_log([(f"u{row}", f"i{row}", row * SECOND) for row in range(60)]), clock=False)
    page = written(compared(log, ["popular"]), log, tmp_path)
    assert "without a clock" in page and "1970-" not in page and "Paired test" not in page
    assert "no right answer could be offered" in page


def test_an_ablation_with_many_rows_and_no_baseline(tmp_path):
    log = make_log(chain_rows())
    fixed = {"smoothing": 1, "popularity": 0, "recency": 0.6, "distance_decay": 1, "window": 10}
    settings = {"transitions": fixed | {"older_share": [0.9, 0.5, 0.2, 0], "backward": [0.9, 0.5, 0]}}
    page = written(outcome := compared(log, ["transitions"], settings), log, tmp_path)
    assert "against the first model run, transitions older_share=0.9 backward=0.9" in page
    assert len(outcome.results) == 12 and all(result.model.partition(" ")[2] in page for result in outcome.results)
    found = standings.standings_of(outcome.results, outcome.split, "user")
    assert sum(row.colour is not None for row in found.rows) == 6 and found.reference.colour is not None


def test_the_reference_is_the_best_baseline_and_the_bands_add_up(market):
    outcome = market[0]
    for side in outcome.split.sides:
        found = standings.standings_of(outcome.results, outcome.split, side)
        assert found.reference.result.model == "popular"
        overall = np.array([row.result.metrics["ndcg@5"] for row in found.rows])
        gains = [row.over_reference.mean for row in found.rows]
        assert gains == pytest.approx(overall - found.reference.result.metrics["ndcg@5"])
        for breakdown in (found.by_history, found.by_popularity):
            assert np.average(breakdown.means, axis=1, weights=breakdown.counts) == pytest.approx(overall)


def test_samples_show_what_came_before_and_next(market):
    outcome, rows = market[0], chain_rows()
    found = standings.standings_of(outcome.results, outcome.split, "user")
    samples = report.sample_lists(found, outcome.split, {})
    assert len({sample.asker for sample in samples}) == 3
    for sample in samples:
        own = [item for user, item, _ in rows if f"<i>{user}</i>" == sample.asker.id]
        assert [entry.id for entry in sample.history] == own[: sample.history_length][::-1][:5]
        assert [entry.id for entry in sample.answers] == [own[sample.history_length]]
        assert all(entry.came_next == (entry.id == sample.answers[0].id) for entry in sample.offers[0].entries)


def test_a_failed_write_keeps_the_earlier_page(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    log, path = make_log(chain_rows()), tmp_path / "report.html"
    path.write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(EnsueError, match="No space left"):
        written(compared(log, ["popular"]), log, tmp_path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40))
def test_bands_hold_every_value_once_and_zero_alone(amounts):
    amounts = np.array(amounts)
    found = standings.break_down("m", amounts[None].astype(float), amounts)
    assert sum(found.counts) == len(amounts) and (np.diff(found.means[0]) > 0).all()
    assert (found.bands[0] == "0") == (0 in amounts)


def test_the_paired_test_counts_users_and_not_targets():
    ones, zeros = np.ones((1, 300)), np.zeros(300)
    assert paired_test(ones, zeros, np.arange(300))[0].p < 0.001
    assert paired_test(ones, zeros, np.arange(300) % 3)[0].p == pytest.approx(2 / 2**3, abs=0.04)
    same = paired_test(ones, ones[0], np.arange(300))[0]
    assert (same.mean, same.low, same.high, same.p) == (0, 0, 0, 1)


def test_the_paired_test_rarely_finds_a_gap_between_equals():
    values = np.random.default_rng(0).normal(size=(400, 60))
    found = paired_test(values, np.zeros(60), np.arange(60) // 2)
    assert 0.02 < np.mean([each.p < 0.05 for each in found]) < 0.08
    assert all(each.low < each.mean < each.high for each in found)
