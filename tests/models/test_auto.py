"""The blend."""

import numpy as np
import pytest
import torch

from ensue.core.clock import HOUR, SECOND
from ensue.core.histories import Histories
from ensue.errors import EnsueError
from ensue.evaluation.splits import TEST, VALIDATION
from ensue.evaluation.targets import targets_of
from ensue.models import all_models
from ensue.models.auto import AutoSettings
from ensue.models.auto import fitting as blending
from ensue.models.auto.blend import BLEND
from ensue.models.auto.signals import pair_signals
from ensue.models.base import Learner
from tests.logs import START, chain_rows, fit, ndcg, scores

SMALL = {"dim": 16, "layers": 1, "epochs": 3, "shortlist": 10}


def habits_and_fads():
    """Half the events follow a chain, which only sequences show; half go to a passing fad, which only trends show."""
    rng, rows, last = np.random.default_rng(0), [], {}
    for number in range(3000):
        user = int(rng.integers(60))
        last[user] = (last.get(user, user) + (steps := int(rng.random() < 0.5))) % 40
        rows.append((user, last[user] if steps else f"fad{number // 60}", START + number * HOUR))
    return rows


@pytest.fixture(scope="module")
def blended():
    return fit("auto", habits_and_fads(), SMALL, k=(2, 10))


def test_the_blend_beats_its_parts(blended):
    trial, _ = blended
    assert trial.models["user"].choice.tolist() == [BLEND, BLEND]
    for part in ("transitions", "trending"):
        assert trial.results[0].metrics["ndcg@10"] > 1.2 * ndcg(part, habits_and_fads(), {})


def test_short_lists_do_not_depend_on_the_batch(blended):
    trial, split = blended
    past, model = targets_of(split, TEST).past, trial.models["user"]
    assert scores(model, past.take(np.array([7])))[0] == pytest.approx(scores(model, past)[7], abs=1e-3)


def test_a_blend_that_loses_falls_back_on_the_best_part(monkeypatch):
    monkeypatch.setattr(blending, "_train_mixer", lambda model, examples, run: -examples.hits)
    trial, split = fit("auto", chain_rows(users=60, noise=0), SMALL | {"epochs": 1})
    model, past = trial.models["user"], targets_of(split, TEST).past
    assert np.array_equal(scores(model, past), scores(model.parts["transitions"], past))


def test_replies_are_learned_within_one_population():
    rng, rows = np.random.default_rng(0), []
    for number in range(700):
        sender, receiver = rng.choice(100, 2, replace=False)
        rows += [(sender, receiver, START + number * HOUR), (receiver, sender, START + (number + 20) * HOUR + SECOND)]
    options = {"two_sided": True, "repeats": "allow"}
    assert ndcg("auto", rows, SMALL, same_population=True, **options) > 2 * ndcg("auto", rows, SMALL, **options)


@pytest.mark.parametrize("name", [name for name, kind in all_models().items() if issubclass(kind, Learner)])
def test_any_model_can_be_a_further_part(name):
    settings = SMALL | {"epochs": 1, "parts": name, f"{name}.epochs": 1, f"{name}.dim": 16}
    trial, split = fit("auto", chain_rows(users=30), settings, two_sided=True)
    for side, model in trial.models.items():
        assert name in model.groups
        assert np.isfinite(scores(model, targets_of(split, TEST, side).past)).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"parts": "casr"}, "caser"),
        ({"parts": "auto"}, "parts"),
        ({"caser.dim": 8}, "parts"),
        ({"tempo.dmi": 8}, "'dim'"),
    ],
)
def test_bad_parts_are_refused(given, message):
    with pytest.raises(EnsueError, match=message):
        AutoSettings.parse(given, "auto")


def test_pair_signals():
    history = Histories(np.array([4, 0]), np.array([5, 7, 5, 9]), SECOND * np.array([1, 2, 3, 3]))
    had, count, age, back, _ = pair_signals(history, np.array([[5, 7, 8], [5, 7, 8]]), SECOND * np.array([10, 10]))
    assert had.tolist() == [[True, True, False], [False] * 3]
    assert torch.tensor(np.expm1([count[0], age[0], back[0]])[:, :2]).round().tolist() == [[2, 1], [7, 8], [0, 1]]


def test_a_two_sided_part_has_weights_for_each_sides_own_ids():
    settings = SMALL | {"parts": "reseq", "reseq.epochs": 1, "reseq.dim": 8}
    trial, split = fit("auto", habits_and_fads()[:600], settings, two_sided=True)
    events = split.before(VALIDATION)
    for side, sizes in (("user", (events.n_users, events.n_items)), ("item", (events.n_items, events.n_users))):
        choice = trial.models[side].parts["reseq"].choice(side)
        tables = [(table.side, table.num_embeddings - 1) for table in (choice.preferences, choice.traits)]
        assert tables == list(zip(("user", "item"), sizes, strict=True))
