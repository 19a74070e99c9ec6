import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.testing import assert_close

from ensue.data.clock import HOUR, MINUTE
from ensue.data.events import Events, other
from ensue.data.histories import Histories
from ensue.data.past import Timeline
from ensue.errors import EnsueError
from ensue.evaluation.judging import judge
from ensue.evaluation.splits import TEST
from ensue.evaluation.targets import targets_of
from ensue.models.base import Problem
from ensue.models.reseq import ReSeq
from ensue.models.reseq.choice import MicroMatch, Role
from ensue.models.reseq.encoder import visible
from ensue.models.reseq.examples import Examples
from ensue.models.reseq.packing import Packed
from ensue.ranking.ranker import Ranker
from ensue.recommender.fitting import build
from tests.logs import START, fit, scores
from tests.models import literal_reseq as literal

SMALL = {"dim": 8, "max_length": 9, "batch_size": 64, "dropout": 0, "attention_dropout": 0}
PAPER = {"preset": "paper"}
CLOSE = {"rtol": 1e-3, "atol": 1e-4}
RNG = np.random.default_rng


def random_events(count=200, seed=0, instants=None):
    rng = RNG(seed)
    steps = rng.integers(instants, size=count) if instants else np.arange(count)
    users, items = ((rng.random(count) ** 2 * size).astype(int) for size in (24, 18))
    return Events.from_rows(users, items, START + HOUR * steps)


EVENTS = random_events()


def untrained(given=(), events=EVENTS, **problem):
    """A model whose weights are all large enough to matter."""
    problem = Problem(events.n_users, events.n_items, **{"repeats": True, "two_sided": True} | problem)
    model = build(ReSeq, ReSeq.settings_type.parse(SMALL | dict(given), "reseq"), problem, 0)
    noise = torch.Generator().manual_seed(1)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn(weight.shape, generator=noise)
    return model


def first_batch(model):
    batches = model.batches(EVENTS, RNG(0))
    return batches.build(batches.groups[0], RNG(1))


def histories(*rows):
    items = np.array([item for row in rows for item in row], dtype=np.int64)
    return Histories(np.array([len(row) for row in rows]), items, np.zeros_like(items))


def requests(events=EVENTS, side="user", positions=None):
    positions = np.arange(len(events)) if positions is None else positions
    return Timeline.of(events).seen_from(side).before(events.seen_from(side), positions, False)


def literal_scores(model, past):
    """(macro, micro), each [requests, items]."""
    rows, items = np.divmod(np.arange(len(past) * past.n_items), past.n_items)
    parts = []
    for each in (past.take(rows), past.mirror(rows, items)):
        parts += literal.roles(model, each.side, each.user, each.history(model.settings.max_length))
    return [score.detach().view(len(past), -1).numpy() for score in literal.both_scores(model, *parts)]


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
    examples = Examples(events, model.settings, model.problem)
    groups = examples.groups(RNG(0))
    assert len(np.unique(np.concatenate(groups))) == sum(map(len, groups)) > 150
    batch = examples.batch(groups[0], RNG(0))
    for each in batch.rounds:
        view = events.seen_from(each.side)
        (askers, own), (candidates, theirs) = batch.people[each.side], batch.people[other(each.side)]
        for row, position in enumerate(groups[0]):
            earlier = view.time < view.time[position]
            seen = (earlier if together else np.arange(len(view)) < position) & (view.user == view.user[position])
            assert (askers[each.askers[row]], candidates[each.candidates[row, 0]]) == (
                view.user[position],
                view.item[position],
            )
            assert own.take(each.askers[[row]]).items.tolist() == view.item[seen][-9:].tolist()
            for column, state in enumerate(each.candidates[row]):
                matches = view.item == candidates[state]
                assert theirs.take(np.array([state])).items.tolist() == view.user[earlier & matches][-9:].tolist()
                if column and each.counted[row, column]:
                    assert candidates[state] != view.item[position]
                    assert view.time[matches][0] <= view.time[position]


@pytest.mark.parametrize("side", ["user", "item"])
def test_scores_match_the_literal_form_in_any_order_of_requests(side):
    events = random_events(instants=60)
    model, past = untrained(PAPER, events), requests(events, side, RNG(0).permutation(len(events))[:150])
    assert_allclose(scores(model, past), literal_scores(model, past)[0], **CLOSE)


@pytest.mark.parametrize("given", [PAPER, {}, {"score": "micro"}], ids=str)
def test_events_from_the_request_on_change_no_score(given):
    model, later = untrained(given), np.arange(len(EVENTS)) > 120
    user, item = (np.where(later, column[::-1], column) for column in (EVENTS.user, EVENTS.item))
    item[120] = 0
    rewritten = replace(Events.from_rows(user, item, EVENTS.time), n_users=EVENTS.n_users, n_items=EVENTS.n_items)
    before, after = (scores(model, requests(events, positions=np.arange(100, 140))) for events in (EVENTS, rewritten))
    assert_allclose(before[:21], after[:21], **CLOSE)
    assert not np.allclose(before[21:], after[21:], **CLOSE)


def test_only_recent_arrivals_train_as_newcomers():
    events = Events.from_rows(np.arange(200) // 10, np.arange(200) % 3, np.arange(200))
    model = untrained({"unknown_rate": 0, "newcomer_span": 0.2}, events, two_sided=False)
    examples, rng, known = Examples(events, model.settings, model.problem), RNG(0), set()
    for _ in range(20):
        batch = examples.batch(np.array([199]), rng)
        known.add(int(batch.people["user"][0][0]))
        assert batch.people["item"][0].min() >= 0
    assert known == {19, -1}


def everyone(timeline, side):
    timeline = timeline.seen_from(side)
    return timeline.live(np.arange(timeline.n_users), np.full(timeline.n_users, timeline.latest))


def test_the_score_of_a_pair_is_the_same_whichever_side_asks():
    model, timeline = untrained(PAPER), Timeline.of(EVENTS)
    assert_allclose(scores(model, everyone(timeline, "user")), scores(model, everyone(timeline, "item")).T, **CLOSE)


@pytest.mark.parametrize("own_ids", [False, True])
def test_equal_histories_give_equal_vectors_unless_own_ids_are_read(own_ids):
    people = untrained({"own_ids": own_ids}).encode("user", np.array([0, 1]), histories([3, 4], [3, 4]))
    assert torch.allclose(*people.asking, atol=1e-5) != own_ids


def test_each_basis_serves_one_direction_of_choice():
    def embeddings():
        people = (model.encode(side, np.array([1]), histories([2])) for side in ("user", "item"))
        return [role.static for each in people for role in (each.active, each.passive)]

    model = untrained(PAPER)
    before = embeddings()
    model.user_chooses.basis.weight.data += 1
    assert [torch.equal(*pair) for pair in zip(before, embeddings(), strict=True)] == [False, True, True, False]


def test_each_history_is_encoded_once_and_a_live_match_adds_one_on_each_side(monkeypatch):
    model, encoded = untrained(), []
    encode = model.encode
    monkeypatch.setattr(
        model, "encode", lambda side, codes, *rest: encoded.append((side, codes)) or encode(side, codes, *rest)
    )

    def candidates_encoded(past):
        encoded.clear()
        scores(model, past)
        return [code for side, codes in encoded if side != past.side for code in codes]

    assert len(candidates_encoded(requests())) == EVENTS.n_items + len(EVENTS) - 1
    timeline = Timeline.of(EVENTS)
    grown = timeline.appended(Events.from_rows([5], [7], [timeline.latest - 3 * HOUR], len(EVENTS)))
    for side, partner in (("user", 7), ("item", 5)):
        candidates_encoded(everyone(timeline, side))
        assert candidates_encoded(everyone(grown, side)) == [partner]
        assert_allclose(scores(model, everyone(grown, side)), scores(untrained(), everyone(grown, side)), **CLOSE)


def test_forgetting_someone_drops_the_vectors_made_from_them():
    warm, cold, past = untrained(), untrained(), everyone(Timeline.of(EVENTS), "user")
    scores(warm, past)
    for model in (warm, cold):
        model.forget("user", np.array([0]))
    assert_allclose(scores(warm, past), scores(cold, past), **CLOSE)


def test_micro_rescoring_reorders_the_best_allowed_candidates_and_no_others():
    model, past = untrained(PAPER | {"score": "micro", "shortlist": 5}), requests(positions=np.arange(190, 200))
    (macro, micro), allowed = literal_scores(model, past), RNG(0).random((len(past), past.n_items)) < 0.6
    allowed[0, 3:], allowed[1] = False, False
    for row, result in enumerate(Ranker(model).scores(past, allowed).numpy()):
        by_macro = sorted(np.flatnonzero(allowed[row]), key=lambda item: -macro[row, item])
        expected = sorted(by_macro[:5], key=lambda item: -micro[row, item]) + by_macro[5:]
        assert np.argsort(-result)[: len(expected)].tolist() == expected


def test_a_list_made_ahead_does_not_read_the_askers_gap():
    model, live = untrained(), Timeline.of(EVENTS).live

    def away_for(gap, ahead):
        given = replace(histories([1, 2]), times=np.full(2, EVENTS.time[-1] - gap))
        return scores(model, live(np.array([-1]), EVENTS.time[-1:], given, ahead))

    assert np.array_equal(away_for(MINUTE, True), away_for(500 * HOUR, True))
    assert not np.allclose(away_for(MINUTE, False), away_for(500 * HOUR, False))
    assert model.uses_request_time


@pytest.mark.parametrize(("given", "clock"), [(PAPER, True), ({"clock": False}, True), ({}, False)])
def test_without_the_clock_only_the_order_of_events_counts(given, clock):
    model, slowed = untrained(given, clock=clock), Events.from_rows(EVENTS.user, EVENTS.item, 7 * (EVENTS.time - START))
    assert_allclose(scores(model, requests()), scores(model, requests(slowed)), **CLOSE)
    assert not model.uses_request_time


def test_bad_settings_and_oversized_populations_are_refused():
    for choice, message in (({"heads": 3}, "multiple of heads"), ({"micro_weight": 0}, "distillation=0")):
        with pytest.raises(EnsueError, match=message):
            ReSeq.settings_type.parse(choice, "reseq")
    with pytest.raises(EnsueError, match="Lower dim"):
        ReSeq.sized(ReSeq.settings_type(), EVENTS, Problem(10**7, 10**7))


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


def test_among_100_negatives_noise_hits_5_in_101_and_equal_scores_never():
    rows = [(*pair, START + n * HOUR) for n, pair in enumerate(RNG(0).integers(150, size=(6000, 2)).tolist())]
    split = fit("popular", rows, negatives=100, repeats="allow")[1]
    model, targets = untrained(PAPER, split.events), targets_of(split, TEST)
    assert judge(Ranker(model), targets).values([5])["hr@5"].mean() == pytest.approx(5 / 101, abs=0.025)
    for weight in model.eval().parameters():
        weight.data.zero_()
    assert judge(Ranker(model), targets).values([5])["hr@5"].mean() == 0
