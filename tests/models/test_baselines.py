"""The classic baselines against their formulas, and on planted patterns."""

import ast
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ensue import EnsueError, models
from ensue.data.clock import HOUR
from ensue.evaluation.splits import TEST
from ensue.models import memory, user_item_matrix
from ensue.models.baselines.lightgcn import _Propagate
from tests.logs import START, chain_rows, fit, ndcg, scores

SEQUENTIAL = ("fpmc", "gru4rec", "bert4rec")
CLASSIC = ("itemknn", "ease", "bpr", "lightgcn", *SEQUENTIAL)


def fitted(name, **settings):
    """The model, its events, the user-item matrix, and every user's scores."""
    trial, split = fit(name, chain_rows(users=25, length=8, noise=0.5), settings, split="none")
    timeline, users = split.timeline(TEST), np.arange(split.events.n_users)
    found = scores(trial.models["user"], timeline.live(users, np.full(len(users), timeline.latest)))
    return trial.models["user"], split.events, user_item_matrix(split.events).toarray(), found


@pytest.mark.parametrize("name", CLASSIC)
def test_it_uses_only_the_public_interface(name):
    source = (Path(models.__file__).parent / "baselines" / f"{name}.py").read_text()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ensue."):
            assert node.module == "ensue.models"
            assert {each.name for each in node.names} <= set(models.__all__)


@pytest.mark.parametrize("name", CLASSIC)
def test_it_learns_a_pattern(name):
    """Order for those that read it; for the others, ten groups of users, each with eight items of its own."""
    rng = np.random.default_rng(0)
    grouped = [
        (user, f"{user % 10}.{item}", START + step * HOUR)
        for user in range(100)
        for step, item in enumerate(rng.permutation(8)[:7])
    ]
    rows = chain_rows(users=60, noise=0) if name in SEQUENTIAL else grouped
    settings = {} if name in ("itemknn", "ease") else {"dim": 16}
    assert ndcg(name, rows, settings, split="last") > 0.7


@pytest.mark.parametrize("name", CLASSIC)
def test_it_refuses_what_memory_cannot_hold(name, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 1000)
    with pytest.raises(EnsueError, match=f"Fitting {name} .* memory"):
        fit(name, chain_rows(users=10))


def test_ease_counts_the_pairs_of_items(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**30)
    with pytest.raises(EnsueError, match="every pair of the 10,000 items"):
        fit("ease", [(number % 50, number, START + number) for number in range(10_000)], split="none")


def test_itemknn_sums_the_nearest_cosines():
    model, _, matrix, found = fitted("itemknn", neighbours=4, shrink=2)
    norms = np.linalg.norm(matrix, axis=0)
    cosines = matrix.T @ matrix / (np.outer(norms, norms) + 2)
    np.fill_diagonal(cosines, 0)
    assert_allclose(np.sort(model.similarities), np.sort(cosines)[:, -4:], rtol=1e-5)
    kept = np.take_along_axis(cosines, model.neighbours.numpy(), 1)
    assert_allclose(found, (matrix[:, model.neighbours] * kept).sum(2), rtol=1e-5)


def test_ease_regresses_each_item_on_the_others():
    _, _, matrix, found = fitted("ease", regularisation=3)
    for item in (0, 7):
        others = np.delete(matrix, item, 1)
        weights = np.linalg.solve(others.T @ others + 3 * np.eye(others.shape[1]), others.T @ matrix[:, item])
        assert_allclose(found[:, item], others @ weights, atol=1e-5)


def test_bpr_folds_nothing_into_a_fitted_history():
    model, _, _, found = fitted("bpr", epochs=1)
    assert_allclose(found, (model.users.weight[1:] @ model.items.weight[1:].T).detach(), atol=1e-6)


def test_lightgcn_is_the_dense_propagation():
    model, events, matrix, found = fitted("lightgcn", epochs=1, layers=2)
    edges = torch.from_numpy(np.pad(matrix / np.sqrt(np.outer(matrix.sum(1), matrix.sum(0))), (1, 0)))
    hop = torch.block_diag(edges, edges.T).roll(len(edges), 1)
    table = torch.cat([model.users.weight, model.items.weight])
    dense = (table + hop @ table + hop @ hop @ table) / 3
    assert_allclose(found, (dense[1 : len(edges)] @ dense[len(edges) + 1 :].T).detach(), atol=1e-5)
    sparse = _Propagate.apply(table, model._graph(events), 2)
    assert_allclose(*(torch.autograd.grad(each.sin().sum(), table)[0] for each in (sparse, dense)), atol=1e-5)
