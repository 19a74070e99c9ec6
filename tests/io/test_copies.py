"""The one rule for copies: within a log, between its files, and against a model's events."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensue.data.dataset import Dataset
from ensue.data.identity import copies
from ensue.data.ordering import ordered_events, row_order
from ensue.io.reading import event_key, read_log
from tests.commands import ensue, write_csv
from tests.io.reading_support import T
from tests.logs import make_log

ROWS = [(f"u{n % 20}", f"S{(n * 7 + n // 60) % 30}", T + n * 3600) for n in range(240)]
# user, item, time, id, and whether the time is the server's
EVENTS = list(product("ab", "x", (0, 1000), ("", "1", "2"), (False, True)))


def log_of(events):
    keys = np.array([event_key(event[3]) if event[3] else 0 for event in events], dtype=np.uint64)
    stamped = np.array([event[4] for event in events])
    return replace(make_log([event[:3] for event in events]), event_keys=keys, stamped=stamped)


def dataset_of(log):
    return Dataset(ordered_events(log, row_order(log, False)), log.users, log.items).knowing(log)


def are_one(first, second):
    if first[:2] != second[:2]:
        return False
    if first[3] and second[3]:
        return first[3] == second[3] and (first[4] or second[4] or first[2] == second[2])
    return first[2] == second[2]


def test_every_pair_of_events_follows_the_rule_between_sources_and_against_a_model():
    for first, second in product(EVENTS, repeat=2):
        expected = are_one(first, second)
        assert copies(log_of([first, second]), [0, 1]).tolist() == [False, expected], (first, second)
        assert dataset_of(log_of([first])).is_new(log_of([second])).tolist() == [not expected], (first, second)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.sampled_from(EVENTS), min_size=1, max_size=6), min_size=2, max_size=2))
def test_two_files_of_a_fit_give_what_an_update_gives(sources):
    first, second = sources
    log = log_of(first)
    dataset, _ = dataset_of(log.without(copies(log), "copies")).extended(log_of(second))
    assert len(dataset.events) == (~copies(log_of(first + second), [0, len(first)])).sum()
    assert not dataset.is_new(log_of(second)).any()


def inspected(*words):
    return ensue("inspect", *words, "--json").json


def test_rows_with_one_event_id_are_one_event(tmp_path):
    rows = [(*row, f"e{number}") for number, row in enumerate(ROWS)]
    summary = inspected(write_csv(tmp_path / "log.csv", rows + rows[::6], ("user", "item", "time", "event_id")))
    assert (summary["events"], summary["skipped_by_cause"]) == (240, {"copies": 40})


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_exports_whose_periods_overlap(tmp_path, form):
    for number, part in enumerate((ROWS[:160], ROWS[100:200], ROWS[150:])):
        getattr(pd.DataFrame(part, columns=["user", "item", "time"]), f"to_{form}")(tmp_path / f"{number}.{form}")
    summary = inspected(tmp_path / f"*.{form}")
    assert (summary["events"], summary["skipped_by_cause"]) == (240, {"copies": 110})


def test_no_target_sees_its_copy_and_copies_do_not_turn_repeats_on(tmp_path):
    rows = [(f"u{n % 20}", f"S{n // 20 + n % 20}", T + n * 3600) for n in range(400)]
    log = write_csv(tmp_path / "log.csv", [row for n, row in enumerate(rows) for _ in range(1 + (n % 4 == 0))])
    fit = ensue("fit", log, "--model", "popular", "--out", tmp_path / "model.ensue")
    assert "copies of another in user, item and time: 100" in fit.err and "--repeats exclude" in fit.err
    compared = ensue("compare", log, "--models", "repeat", "--repeats", "allow", "--ties", "order", "-k", 1, "--json")
    assert [each["metrics"]["hr@1"] for each in compared.json["results"] if each["model"] == "repeat"] == [0]


def test_ids_are_trimmed_in_any_format():
    frame = pd.DataFrame({"user": ["C1 ", "\tC1", "C1\N{NO-BREAK SPACE}"], "item": "a", "time": [1, 2, 3]})
    assert read_log(frame).users.texts == ["C1"]
