"""A crawler decides no figure, no choice and no ranker, and its targets do not each copy its history."""

import tracemalloc

import numpy as np
import pytest

from ensue.data.clock import DAY
from ensue.evaluation.groups import target_groups
from ensue.evaluation.heavy_users import heavy_users
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.splits import TEST, VALIDATION, split_log
from ensue.evaluation.targets import targets_of
from tests.commands import chain, ensue, write_csv
from tests.logs import chain_rows, make_log

PEOPLE = chain(users=200)
FIRST, LAST = min(row[2] for row in PEOPLE), max(row[2] for row in PEOPLE)
CRAWLS = {
    "all along": np.linspace(FIRST, LAST, 4000),
    "in one burst at the end": np.full(4000, LAST),
    "before everyone": np.linspace(FIRST - 9000, FIRST, 4000),
}


def crawl(name, scale=1):
    return [("bot", f"page{number}", int(time) * scale) for number, time in enumerate(CRAWLS[name])]


@pytest.mark.parametrize("name", CRAWLS)
def test_a_crawler_moves_neither_the_split_nor_the_figures(tmp_path, name):
    alone, crawled = (
        ensue("compare", write_csv(tmp_path / "log.csv", rows), "--models", "transitions", "--json").json
        for rows in (PEOPLE, PEOPLE + crawl(name))
    )
    for choice in ("cuts", "ties", "repeats"):
        assert crawled["protocol"][choice] == alone["protocol"][choice]
    assert crawled["results"][0]["metrics"]["hr@10"] == pytest.approx(alone["results"][0]["metrics"]["hr@10"], rel=0.1)
    noted = [caveat["message"] for caveat in crawled["caveats"] if caveat["kind"] == "heavy user"]
    assert len(noted) == (name != "before everyone") and all("'bot'" in message for message in noted)


@pytest.mark.parametrize("phase", [VALIDATION, TEST])
def test_a_crawler_has_no_more_targets_than_the_busiest_person(phase):
    split = split_log(make_log(chain_rows(users=200) + crawl("all along", 10**9)), Protocol())
    targets = targets_of(split, phase)
    counts = np.bincount(targets.past.user[targets.rows])
    (bot,) = split.users.encode(["bot"])
    assert counts[bot] == np.delete(counts, bot).max()


@pytest.mark.parametrize("counts", [[5000], [900] * 5, [1] * 50 + [100], [1] * 9000 + [300], range(1, 700, 7)])
def test_busy_people_are_not_heavy(counts):
    assert not len(heavy_users(np.repeat(np.arange(len(counts)), counts)))


def test_grouping_reads_each_history_once():
    rows = [("only", f"i{number % 9000}", number * DAY // 100) for number in range(10_000)]
    split = split_log(make_log(rows), Protocol())
    targets = targets_of(split, TEST)
    tracemalloc.start()
    groups = target_groups(targets, split.feedback)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert groups["repeats"].all() and peak < 8 * len(targets) * len(rows) / 10
