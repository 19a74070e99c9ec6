"""Planted patterns that ReSeq finds only with the part of the paper that exists for them. Extensions are off.

Batches are written out, so that a test sets every history. Candidate c has one partner, user c, who tells it apart.
"""

from functools import partial

import numpy as np
import torch

from ensue.data.task import Task
from ensue.models.base import build
from ensue.models.papers.reseq import ReSeq
from ensue.models.papers.reseq.context import Signals
from ensue.models.papers.reseq.examples import Batch, Requests
from tests.models.reseq_cases import histories

QUICK = {"preset": "small", "dim": 16, "layers": 1, "max_length": 6, "dropout": 0, "learning_rate": 0.03}
MACRO_ONLY = {"micro_weight": 0, "distillation": 0}


def batch_of(rows, targets, negatives, candidates):
    query_users, pairs = np.arange(len(rows)), np.column_stack([targets, negatives])
    people = {
        "user": (np.full(len(rows), -1), histories(*rows)),
        "item": (np.full(candidates, -1), histories(*([code] for code in range(candidates)))),
    }
    signals = Signals(pairs.shape, None, None, None)
    return Batch(people, [Requests("user", query_users, pairs, np.ones(pairs.shape, bool), signals)], micro=True)


def untrained(size=2, **changes):
    return build(ReSeq, ReSeq.settings_type.parse(QUICK | changes, "reseq"), Task(size, size), 0)


def without_positions(model):
    """Position embeddings would also tell the order."""
    for name, weight in model.named_parameters():
        if name.endswith("positions"):
            weight.requires_grad_(False).zero_()
    return model


def trained(model, pattern, steps):
    rng, (optimizer,) = np.random.default_rng(0), model.train().optimizers()
    for _ in range(steps):
        optimizer.zero_grad()
        model.loss(batch_of(*pattern(rng, 64), model.task.n_items))[0].backward()
        optimizer.step()
    return model.eval()


@torch.no_grad()
def accuracy(model, pattern, score="macro"):
    """How often the score prefers a fresh target to its rival."""
    batch = batch_of(*pattern(np.random.default_rng(1), 500), model.task.n_items)
    users, items = (model.encode(side, *batch.people[side], micro=True) for side in ("user", "item"))
    pairs = batch.requests[0].candidates
    query_users = np.indices(pairs.shape)[0]
    scores = (users.asking[query_users] * items.offered[pairs]).sum(2)
    if score == "micro":
        scores = model.micro(users.active, items.passive, query_users, pairs)
        scores += model.micro(items.active, users.passive, pairs, query_users)
    return (scores[:, 0] > scores[:, 1]).float().mean()


def newest_partner_again(rng, count):
    rows = [rng.integers(2, size=rng.integers(1, 5)) for _ in range(count)]
    targets = np.array([row[-1] for row in rows])
    return rows, targets, 1 - targets


def only_order_tells(rng, count):
    """The same rule, where both candidates stand equally often in each history."""
    rows = [rng.permutation([0, 1] * rng.integers(1, 3)) for _ in range(count)]
    targets = np.array([row[-1] for row in rows])
    return rows, targets, 1 - targets


def same_trade(first, rng, count):
    """Among 20 people from `first` on, even codes match even ones, and odd codes odd ones."""
    trades = rng.integers(2, size=count)
    partners, targets, negatives = first + 2 * rng.integers(10, size=(3, count))
    return (partners + trades)[:, None], targets + trades, negatives + 1 - trades


def test_the_unidirectional_mask_lets_the_macro_score_read_the_order():
    def result(mask):
        model = without_positions(untrained(active_mask=mask, layers=2, learning_rate=0.01, **MACRO_ONLY))
        return accuracy(trained(model, newest_partner_again, 50), only_order_tells)

    assert result("unidirectional") > 0.75
    assert result("bidirectional") < 0.6


def test_time_sensitive_pooling_lets_the_micro_score_read_the_order():
    def result(pool):
        model = without_positions(untrained(micro_pool=pool, active_mask="bidirectional"))
        return accuracy(trained(model, newest_partner_again, 40), only_order_tells, "micro")

    assert result("time") > 0.9
    assert result("no_time") < 0.6


def test_the_shared_basis_carries_what_some_people_teach_over_to_others():
    """Everyone's trade stands in their first factor. Half never match in training, and the encoders are fixed."""

    def result(shared_basis):
        model = untrained(40, shared_basis=shared_basis, learning_rate=0.1, **MACRO_ONLY).requires_grad_(False)
        for choice in (model.user_chooses, model.item_chooses):
            choice.basis.requires_grad_()
            for table in (choice.preferences, choice.traits):
                table.weight *= 150
                table.weight[1:, 0] = 500 * table.std * (2 * (torch.arange(40) % 2) - 1)
                table.requires_grad_()
        trained(model, partial(same_trade, 0), 40)
        assert accuracy(model, partial(same_trade, 0)) > 0.85
        return accuracy(model, partial(same_trade, 20))

    assert result(True) > 0.9
    assert result(False) < 0.65


def test_distillation_teaches_the_macro_score_what_only_the_micro_score_knows():
    """The matches are coin flips. A stand-in for the micro score knows that people return to their partner."""

    def teacher(active, passive, choosers, chosen):
        wanted, offered = (role.packed.partners[role.packed.starts + 1] for role in (active, passive))
        return (wanted[choosers] == offered[chosen]).float()

    def coin_flips(rng, count):
        partners, targets = rng.integers(6, size=(2, count))
        return partners[:, None], targets, (targets + rng.integers(1, 6, size=count)) % 6

    def partner_again(rng, count):
        _, targets, negatives = coin_flips(rng, count)
        return targets[:, None], targets, negatives

    def result(distillation):
        model = untrained(6, distillation=distillation, learning_rate=0.01)
        model.micro.forward = teacher
        return accuracy(trained(model, coin_flips, 30), partner_again)

    assert result(5) > 0.9
    assert result(0) < 0.7
