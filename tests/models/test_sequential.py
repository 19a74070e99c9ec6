"""`sasrec` and `tempo` recover what they exist for, and only with the part that is responsible."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ensue.data.clock import DAY, HOUR, MINUTE, WEEK
from ensue.data.events import Events
from ensue.evaluation.splits import TEST, VALIDATION
from ensue.evaluation.targets import targets_of
from ensue.models.transformer import learner
from ensue.models.transformer.targets import Sample
from ensue.ranking.scorer import Scorer
from tests.logs import START, chain_rows, fit, ndcg, scores

SMALL = {"dim": 32, "layers": 1, "epochs": 8, "dropout": 0.0, "batch_size": 128}
ITEMS = 24


def timed_rows(step_of, users=80, length=20):
    """The next item lies `step_of(gap, previous gap, time)` further on, and gaps are short or long at random."""
    rng, rows = np.random.default_rng(0), []
    for user in range(users):
        item, time, gap = int(rng.integers(ITEMS)), START + int(rng.integers(DAY)), MINUTE
        for _ in range(length):
            rows.append((user, item, time))
            previous, gap = gap, int(rng.choice([MINUTE, 3 * DAY + 7 * HOUR]))
            time += gap
            item = (item + step_of(gap, previous, time)) % ITEMS
    return rows


def top_one(name, rows, **settings):
    return fit(name, rows, SMALL | settings, split="last", repeats="allow", k=(1,))[0].results[0]


def test_sasrec_reads_further_back_than_the_last_item():
    """Users walk round a ring, and the last item alone does not tell in which direction."""
    walks = [(user, user // 2, 1 if user % 2 else -1) for user in range(144)]
    rows = [(user, (first + way * step) % ITEMS, START + step) for user, first, way in walks for step in range(8)]
    assert top_one("sasrec", rows, epochs=25, max_length=4).metrics["hr@1"] > 0.9
    assert top_one("sasrec", rows, max_length=1).metrics["hr@1"] < 0.6


def test_tempo_reads_the_request_time():
    rows = timed_rows(lambda gap, previous, time: 1 if gap < HOUR else 7)
    told = top_one("tempo", rows, epochs=20)
    assert told.metrics["hr@1"] > 0.9
    assert 0.3 < told.ahead["hr@1"] < 0.7
    assert top_one("tempo", rows, request_time=False).metrics["hr@1"] < 0.7


def test_tempo_reads_past_gaps():
    rows = timed_rows(lambda gap, previous, time: 1 if previous < HOUR else 7)
    assert top_one("tempo", rows, epochs=20, request_time=False).metrics["hr@1"] > 0.9
    assert top_one("tempo", rows, gap_embedding=False, gap_attention=False).metrics["hr@1"] < 0.7


def test_tempo_reads_the_hour():
    rng = np.random.default_rng(0)
    times = START + rng.integers(60 * DAY, size=1500)
    rows = [(rng.integers(100), time // HOUR % 24 // 4, time) for time in times]
    assert top_one("tempo", rows, calendar=True).metrics["hr@1"] > 0.9
    assert top_one("tempo", rows, calendar=False).metrics["hr@1"] < 0.5


@pytest.mark.parametrize(("settings", "ahead"), [({"request_time": False}, False), ({}, True)])
def test_without_the_request_time_scores_ignore_it(settings, ahead):
    trial, split = fit("tempo", chain_rows(), SMALL | settings | {"epochs": 2, "calendar": True})
    past = replace(targets_of(split, TEST).past, ahead=ahead)
    later = replace(past, time=past.time + 5 * WEEK + HOUR)
    assert np.array_equal(scores(trial.models["user"], past), scores(trial.models["user"], later))


def test_a_request_far_from_any_training_gap_still_ranks_well():
    trial, split = fit("tempo", chain_rows(users=80, noise=0), SMALL, split="last")
    targets = targets_of(split, TEST)
    late = replace(targets.past, time=targets.past.time + 2000 * WEEK)
    assert (Scorer(trial.models["user"]).top(late, 1).items[:, 0] == targets.items).mean() > 0.9


def test_baskets_predict_baskets():
    rng, rows = np.random.default_rng(0), []
    for user in range(60):
        first = int(rng.integers(12))
        for visit in range(6):
            rows += [
                (user, f"{(first + visit) % 12}{part}", START + visit * DAY)
                for part in rng.permutation(["a", "b", "c"])
            ]
    result = fit("tempo", rows, SMALL, split="last", ties="together", k=(3,))[0].results[0]
    assert (result.targets, result.metrics["hr@3"]) == (180, 1)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_sampled_softmax_learns_too(monkeypatch, sparse):
    monkeypatch.setattr(learner, "_SPARSE_ITEMS", 0 if sparse else 10**6)
    assert ndcg("sasrec", chain_rows(users=80, items=60, noise=0), SMALL | {"negatives": 16}, split="last") > 0.9


def test_sample_weights_stand_for_the_whole_catalogue():
    rng = np.random.default_rng(0)
    events = Events.from_rows(np.zeros(500), (40 * rng.random(500) ** 3).astype(int), np.arange(500))
    totals = np.zeros(events.n_items)
    for _ in range(600):
        sample = Sample.draw(events, 30, rng)
        totals[sample.items] += np.exp(sample.log_weights) / 600
    assert totals == pytest.approx(1, abs=0.25)


def test_the_loss_is_cross_entropy_over_the_served_scores():
    trial, split = fit("tempo", chain_rows(users=6, noise=0), SMALL | {"epochs": 1, "batch_size": 999}, split="last")
    model, events = trial.models["user"], split.before(VALIDATION)
    past = split.timeline(VALIDATION).before(events, np.arange(len(events)), False)
    served = torch.from_numpy(scores(model, replace(past, timeline=replace(past.timeline, n_items=events.n_items + 1))))
    served[past.history().rows, past.history().items] = -torch.inf
    expected = torch.nn.functional.cross_entropy(served, torch.from_numpy(events.item).long())
    batches = model.batches(events, np.random.default_rng(0))
    loss, count = model.loss(batches.build(batches.groups[0], None))
    assert (loss.item(), count) == (pytest.approx(expected.item(), rel=1e-4), len(events))
