import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ensue.callback import Callback
from ensue.errors import EnsueError
from ensue.evaluation.evaluator import allowed_for, rank_targets
from ensue.evaluation.metrics import metric_values
from ensue.evaluation.protocol import Protocol
from ensue.evaluation.results import held_out, measure
from ensue.evaluation.splits import TEST, split_log
from ensue.models.base import Model
from ensue.models.settings import Settings
from ensue.ranking.scorer import Scorer
from tests.logs import chain_rows, fit, make_log


class Given(Model):
    """Scores by a function of the shape. It is named when it is made, so it is not registered."""

    def __init__(self, split, fill):
        super().__init__(Settings(), split.task(split.before(TEST)))
        self.name, self.fill = "given", fill

    def score_all(self, past):
        return self.fill((len(past), past.n_items))


def wide_split(**protocol):
    """1,000 items, and 1,000 users whose last event is one of them."""
    rows = [(user, (user + 7 * step) % 1000, step) for user in range(1000) for step in range(3)]
    return split_log(make_log(rows), Protocol(split="last", **protocol))


def test_a_worked_example():
    values = metric_values(np.array([3.0, 1.0, 4.0]), np.array([3]), [2, 4])  # relevant a, b, c in the list a, x, b, c
    wanted = {"ndcg@2": 0.6131, "ndcg@4": 0.9060, "mrr": 1, "recall@2": 1 / 3, "precision@2": 0.5, "map": 29 / 36}
    assert {name: values[name][0] for name in wanted} == pytest.approx(wanted, abs=5e-5)


@given(
    st.lists(st.lists(st.integers(1, 12) | st.just(math.inf), min_size=1, unique=True), min_size=1), st.integers(1, 9)
)
def test_metrics_equal_their_formulas(sets, k):
    values = metric_values(np.concatenate(sets).astype(float), np.array(list(map(len, sets))), [k])
    for row, ranks in enumerate(sets):
        hits = [rank for rank in ranks if rank <= k]
        best = sum(1 / math.log2(rank + 2) for rank in range(min(k, len(ranks))))
        assert {name: value[row] for name, value in values.items()} == pytest.approx(
            {
                f"ndcg@{k}": sum(1 / math.log2(rank + 1) for rank in hits) / best,
                f"hr@{k}": float(bool(hits)),
                f"precision@{k}": len(hits) / k,
                f"recall@{k}": len(hits) / len(ranks),
                f"mrr@{k}": 1 / min(ranks) if min(ranks) <= k else 0,
                "mrr": 1 / min(ranks),
                "map": sum(found / rank for found, rank in enumerate(sorted(ranks), start=1)) / len(ranks),
            }
        )


def test_equal_scores_count_against_the_target_and_nan_stops():
    split = wide_split()
    result = measure(Given(split, torch.ones), "given", held_out(split, "user"), (10,), Callback())
    assert (result.metrics["hr@10"], result.metrics["mrr"], result.unreachable) == (0, pytest.approx(1 / 998), 0)
    assert result.metrics["coverage@10"] == 12 / 1000
    with pytest.raises(EnsueError, match="given gave scores that are NaN"):
        rank_targets(Scorer(Given(split, lambda shape: torch.full(shape, torch.nan))), held_out(split, "user"))


def test_sampled_negatives_give_chance_to_random_scores_and_less_to_constant_ones():
    split, generator = wide_split(negatives=100), torch.Generator().manual_seed(0)
    targets = held_out(split, "user")
    chance, constant = (
        rank_targets(Scorer(Given(split, fill)), targets).values([5])["hr@5"].mean()
        for fill in (lambda shape: torch.rand(shape, generator=generator), torch.ones)
    )
    assert (chance, constant) == (pytest.approx(5 / 101, abs=0.02), 0)
    allowed, history = allowed_for(Scorer(Given(split, torch.ones)), targets).mask, targets.past.history()
    assert (allowed.sum(1) == 101).all() and not allowed[history.rows, history.items].any()


@pytest.mark.parametrize("protocol", [{}, {"negatives": 9}, {"split": "ratio"}, {"ties": "together"}])
def test_ranks_do_not_depend_on_the_batch_size(protocol):
    trial, split = fit("trending", [(user, item, time >> 48 << 48) for user, item, time in chain_rows()], **protocol)
    judged = [rank_targets(Scorer(trial.models["user"], size), held_out(split, "user"), 10) for size in (1, 7, 1000)]
    assert all(np.array_equal(each.ranks, judged[0].ranks) for each in judged)
    assert all(np.array_equal(each.lists, judged[0].lists) for each in judged)


def test_what_was_never_seen_is_a_miss_until_it_has_an_event():
    rows = [("a", "old", 1), ("b", "new", 2), ("c", "new", 2), ("d", "new", 3)]
    (result,) = fit("popular", rows, cuts=(2, 2), ties="order")[0].results
    assert result.evaluation.ranks.tolist() == [math.inf, math.inf, 1]
    assert (result.metrics["hr@10"], result.unreachable) == (pytest.approx(1 / 3), 2)


def test_a_test_too_large_to_rank_says_that_it_is_a_sample(monkeypatch):
    monkeypatch.setattr("ensue.evaluation.results._TEST_CELLS", 1)
    rows = [(time % 50, time % 7, time) for time in range(2600)]
    sampled, whole = (fit("popular", rows, cuts=(99, 100), max_targets=most)[0].results[0] for most in (None, 9999))
    assert [(each.targets, each.sampled_from) for each in (sampled, whole)] == [(2000, 2500), (2500, None)]
