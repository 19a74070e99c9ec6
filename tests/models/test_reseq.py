import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from ensue.data.clock import DAY, HOUR
from ensue.data.events import Events, other
from ensue.data.task import Task
from ensue.errors import EnsueError
from ensue.models import memory
from ensue.models.base import build
from ensue.models.papers.reseq import ReSeq
from ensue.models.papers.reseq.choice import MicroMatch, Role
from ensue.models.papers.reseq.encoder import visible
from ensue.models.papers.reseq.examples import Examples
from ensue.models.papers.reseq.packing import Packed
from tests.logs import START, chain_rows, fit
from tests.models import literal_reseq as literal
from tests.models.reseq_cases import (
    CLOSE,
    EVENTS,
    PAPER,
    RNG,
    first_batch,
    histories,
    random_events,
    untrained,
)


def test_the_unidirectional_mask_lets_cls_see_everything_and_hides_it_from_steps():
    mask = visible(torch.tensor([[True, True, True, True, False]]), unidirectional=True)[0, :4]
    assert ["".join(str(int(cell)) for cell in row) for row in mask] == ["11110", "01000", "01100", "01110"]


@pytest.mark.parametrize("mask", ["unidirectional", "bidirectional"])
def test_the_newest_partner_reaches_earlier_steps_only_through_a_bidirectional_mask(mask):
    people = untrained(PAPER | {"active_mask": mask}).encode(
        "user", np.zeros(2, int), histories([1, 2, 3], [1, 2, 4]), True
    )
    for role, reaches in ((people.active, mask == "bidirectional"), (people.passive, True)):
        first, second = (role.states[start + 1 : start + 3] for start in role.packed.starts)
        assert torch.allclose(first, second, atol=1e-5) != reaches
        assert not torch.allclose(*role.macro, atol=1e-5)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.lists(st.integers(-1, 20), max_size=9), min_size=1, max_size=6), st.booleans())
def test_padding_and_batch_mates_change_nothing(rows, micro):
    model, codes = untrained(PAPER), np.arange(len(rows))
    active, passive = literal.roles(model, "item", codes, histories(*rows))
    expected = torch.cat([active.macro, passive.macro], 1)
    assert_close(model.encode("item", codes, histories(*rows), micro).asking, expected, **CLOSE)


@pytest.mark.parametrize("layers", [1, 2])
def test_an_empty_history_trains_under_attention_dropout(layers):
    model = untrained({"attention_dropout": 0.1, "layers": layers}).train()
    people = model.encode("user", np.arange(2), histories([], [1, 2]), micro=True)
    (people.asking.sum() + people.active.states.sum()).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


def test_the_papers_preset_trains_on_a_log_of_whole_days():
    rows = [(user, item, time - time % DAY) for user, item, time in chain_rows(users=20)]
    trial, _ = fit("reseq", rows, PAPER | {"epochs": 1, "dim": 8}, two_sided=True)
    assert all(weight.isfinite().all() for weight in trial.models["user"].parameters())


def test_embeddings_start_and_move_alike_with_and_without_a_shared_basis():
    def size_and_first_step(shared_basis):
        settings = ReSeq.settings_type(shared_basis=shared_basis)
        model, codes = build(ReSeq, settings, Task(200, 200), 0), torch.arange(200)
        choice, (optimizer,) = model.user_chooses, model.optimizers()
        before = choice.basis(choice.traits(codes))
        choice.traits.weight.grad = torch.randn(choice.traits.weight.shape, generator=torch.Generator().manual_seed(0))
        optimizer.step()
        return before.std().item(), (choice.basis(choice.traits(codes)) - before).std().item()

    assert size_and_first_step(False) == pytest.approx(size_and_first_step(True), rel=0.1)


def test_the_worked_micro_score():
    micro = MicroMatch(ReSeq.settings_type(max_length=2))
    micro.alpha.data = torch.tensor([math.log(3), 0])
    wanted, offered, zero = torch.eye(2), torch.tensor([[1.0, 0], [0, 2]]), torch.zeros(1, 2)
    packed, first = Packed.of(histories([0, 0]), torch.device("cpu")), np.array([0])
    roles = (Role(zero, zero, torch.cat([zero, states]), packed) for states in (wanted, offered))
    parts = (literal.Part(zero, states[None], zero, torch.tensor([2])) for states in (wanted, offered))
    assert micro(*roles, first, first).item() == pytest.approx(0.875)
    assert literal.match(*parts, micro.alpha).item() == pytest.approx(0.875)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"factors": 3, "distillation": 0.5},
        {"shared_basis": False},
        {"active_mask": "bidirectional"},
        {"micro_pool": "mean"},
        {"micro_pool": "no_time"},
        {"distillation": 0},
        {"micro_weight": 0, "distillation": 0},
        {"attention_dropout": 1e-9},
    ],
    ids=str,
)
def test_loss_and_gradients_match_the_literal_form(change):
    model = untrained(PAPER | change).train()
    batch, weights = first_batch(model), list(model.parameters())
    losses = model.loss(batch)[0], literal.loss(model, batch)
    assert_close(*losses, **CLOSE)
    assert_close(*(torch.autograd.grad(loss, weights, materialize_grads=True) for loss in losses), **CLOSE)


def test_with_no_margins_the_loss_is_four_times_one_plus_lambda_ln_2():
    model = untrained(PAPER | {"distillation": 5})
    for weight in model.parameters():
        weight.data.zero_()
    assert model.loss(first_batch(model))[0].item() == pytest.approx(4 * 3 * math.log(2))


def test_distillation_moves_the_macro_score_and_leaves_the_teacher_alone():
    plain, distilled = (untrained(PAPER | {"distillation": weight}) for weight in (0, 1))
    for model in (plain, distilled):
        model.loss(first_batch(model))[0].backward()
    assert_close(plain.micro.alpha.grad, distilled.micro.alpha.grad)
    assert not torch.allclose(plain.user_chooses.active.cls.grad, distilled.user_chooses.active.cls.grad, atol=1e-3)


@pytest.mark.parametrize("objective", ["pairwise", "softmax"])
@pytest.mark.parametrize("together", [False, True])
def test_training_reads_exactly_the_past_of_askers_partners_and_negatives(objective, together):
    events = random_events(instants=60)
    model = untrained(
        {"objective": objective, "negatives": 3, "unknown_rate": 0, "newcomer_span": 0}, events, ties_together=together
    )
    examples = Examples(events, model.settings, model.task)
    groups = examples.groups(RNG(0))
    assert len(np.unique(np.concatenate(groups))) == sum(map(len, groups)) > 150
    batch = examples.batch(groups[0], RNG(0))
    for each in batch.requests:
        view = events.seen_from(each.side)
        (query_users, own), (candidates, theirs) = batch.people[each.side], batch.people[other(each.side)]
        for row, position in enumerate(groups[0]):
            earlier = view.time < view.time[position]
            seen = (earlier if together else np.arange(len(view)) < position) & (view.user == view.user[position])
            assert (query_users[each.query_users[row]], candidates[each.candidates[row, 0]]) == (
                view.user[position],
                view.item[position],
            )
            assert own.take(each.query_users[[row]]).items.tolist() == view.item[seen][-9:].tolist()
            for column, state in enumerate(each.candidates[row]):
                matches = view.item == candidates[state]
                assert theirs.take(np.array([state])).items.tolist() == view.user[earlier & matches][-9:].tolist()
                if column and each.counted[row, column]:
                    assert candidates[state] != view.item[position]
                    assert view.time[matches][0] <= view.time[position]


def test_only_recent_arrivals_train_as_newcomers():
    events = Events.from_rows(np.arange(200) // 10, np.arange(200) % 3, np.arange(200))
    model = untrained({"unknown_rate": 0, "newcomer_span": 0.2}, events, two_sided=False)
    examples, rng, known = Examples(events, model.settings, model.task), RNG(0), set()
    for _ in range(20):
        batch = examples.batch(np.array([199]), rng)
        known.add(int(batch.people["user"][0][0]))
        assert batch.people["item"][0].min() >= 0
    assert known == {19, -1}


def test_bad_settings_and_oversized_populations_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 8 << 30)
    for choice, message in (({"heads": 3}, "multiple of heads"), ({"micro_weight": 0}, "distillation=0")):
        with pytest.raises(EnsueError, match=message):
            ReSeq.settings_type.parse(choice, "reseq")
    with pytest.raises(EnsueError, match="Lower dim"):
        ReSeq.sized(ReSeq.settings_type(), EVENTS, Task(10**7, 10**7))


def hit_rates(pairs, **given):
    rows = [(user, item, START + number * HOUR) for number, (user, item) in enumerate(pairs)]
    quick = {"dim": 16, "epochs": 4, "batch_size": 128, "learning_rate": 0.02, "negatives": 16, "max_length": 3}
    trial, _ = fit("reseq", rows, quick | given, two_sided=True, repeats="allow", min_history=1, k=(5,))
    return np.array([result.metrics["hr@5"] for result in trial.results])


def test_candidates_who_joined_after_training_are_known_by_their_partners():
    """People match within their trade. In the test period, half the matches go to newcomers."""
    rng, pairs = RNG(0), []
    for number in range(1500):
        trade = rng.integers(8)
        pairs.append((f"u{trade}-{rng.integers(3)}", f"v{trade}-{rng.integers(2 if number < 1350 else 4)}"))
    plain = {"clock": False, "past_partners": False, "own_ids": False, "max_length": 7}
    assert hit_rates(pairs, **plain, unknown_rate=0.3).min() > 0.9
    assert hit_rates(pairs, **plain, unknown_rate=0.999).max() < 0.4


def test_the_clock_finds_who_is_active_now():
    rng, pairs = RNG(0), []
    for _ in range(60):
        users, items = rng.integers(60, size=(2, 2))
        pairs += [(rng.choice(users), rng.choice(items)) for _ in range(16)]
    assert hit_rates(pairs, past_partners=False).min() > 0.75
    assert hit_rates(pairs, past_partners=False, clock=False).max() < 0.6


def test_past_partners_are_found_again_without_knowing_anyone():
    rng = RNG(0)
    pairs = [(user, user + 60 * rng.integers(2)) for user in rng.integers(60, size=900)]
    blind = {"clock": False, "unknown_rate": 0.999}
    assert hit_rates(pairs, **blind).min() > 0.9
    assert hit_rates(pairs, **blind, past_partners=False).max() < 0.3
