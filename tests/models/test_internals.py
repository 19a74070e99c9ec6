"""The attention, time encoding and filters that are shown are those that score."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ensue import EnsueError, Recommender
from ensue.evaluation.splits import TEST
from ensue.evaluation.targets import targets_of
from ensue.models.papers.tgsrec import layers
from tests.commands import chain, frame
from tests.logs import QUICK, chain_rows, fit, make_log, scores
from tests.report.support import compared, written


def one_request(name, **settings):
    trial, split = fit(name, chain_rows(users=20), QUICK | settings, split="last")
    return trial.models["user"], targets_of(split, TEST).past.take(np.array([3]))


@pytest.mark.parametrize("settings", [{}, {"layers": 2, "sampler": "uniform", "neighbours": 4, "epochs": 1}])
def test_tgsrec_shows_the_weights_that_it_applies(settings, monkeypatch):
    model, past = one_request("tgsrec", **settings)
    shown = model.internals(past)
    applied, attend = [], layers.attend

    def recording(queries, keys, links, kept):
        if len(links.lengths) == 1:
            applied.append((queries[:, 0] @ keys[links.columns].T).softmax(1).mean(0))
        return attend(queries, keys, links, kept)

    monkeypatch.setattr(layers, "attend", recording)
    scores(model, past)
    assert_allclose(shown["attention"]["weight"][::-1], applied[model.settings.layers - 1], rtol=1e-4)
    phases = np.outer(shown["time_encoding"]["gap_seconds"], model.network.time.frequencies.detach())
    assert_allclose(shown["time_encoding"]["similarity"], np.cos(phases).mean(1), atol=1e-4)


def test_stam_shows_the_weights_that_it_applies():
    model, past = one_request("stam", layers=1)
    shown = model.internals(past)["attention"]
    message = torch.from_numpy(shown["weight"]) @ model.item_layers[0][shown["item"] + 1]
    assert_allclose(model.fold_in(past)[0], (model.users.weight[past.user[0] + 1].detach() + message) / 2, atol=1e-6)


def test_caser_shows_the_responses_that_it_pools():
    model, past = one_request("caser")
    shown = model.internals(past)
    window = model.items(model.tensor(past.history(5).items)).detach()
    pooled = model.horizontal(window.view(-1, 1)).relu().detach()
    assert_allclose(shown["horizontal_filters"]["response"], pooled[:, 0], atol=1e-6)
    first = {name: column[:5] for name, column in shown["vertical_filters"].items()}
    summed = torch.from_numpy(first["weight"]) @ model.items(model.tensor(first["item"])) + model.vertical.bias[0]
    assert_allclose(summed.detach(), model.vertical(window.view(-1, 1)).detach()[:16, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "table"), [("tgsrec", "attention"), ("stam", "attention"), ("caser", "vertical_filters")]
)
def test_python_gives_tables_with_ids(name, table):
    model = Recommender(name, QUICK).fit(frame(chain(users=20)), split="none")
    assert model.internals(history=["i1", "i2"])[table]["item"][:2].tolist() == ["i2", "i1"]
    with pytest.warns(match="nobody"):
        assert not model.internals("nobody")[table]["item"].notna().any()


def test_a_model_without_internals_says_so():
    with pytest.raises(EnsueError, match="caser, stam or tgsrec"):
        Recommender("popular").fit(frame(chain(users=20))).internals("u1")


def test_the_report_plots_them(tmp_path):
    log, names = make_log(chain_rows(users=20)), ("caser", "tgsrec", "popular")
    page = written(compared(log, names, {"caser": QUICK, "tgsrec": QUICK}), log, tmp_path).read_text()
    assert page.count('class="internals"') == 2
    assert "each horizontal filter" in page and "weight of each neighbour" in page
