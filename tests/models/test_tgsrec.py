import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from numpy.testing import assert_allclose
from torch.nn.functional import softplus

from ensue.data.clock import DAY, HOUR, SECOND, WEEK
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.data.past import Timeline
from ensue.errors import EnsueError
from ensue.models.base import Problem
from ensue.models.tgsrec import TGSRec
from ensue.models.tgsrec.attention import Links, attend
from ensue.models.tgsrec.examples import build_batch
from ensue.models.tgsrec.graph import Graph
from ensue.models.tgsrec.sampling import Sampler
from ensue.models.tgsrec.settings import TGSRecSettings
from ensue.models.tgsrec.time_encoding import TimeEncoding
from ensue.recommender.fitting import build
from tests.logs import START, scores
from tests.models.literal_tgsrec import Literal

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
SMALL = {"dim": 6, "time_dim": 4, "layers": 2, "neighbours": 3, "init_scale": 1, "dropout": 0, "id_dropout": 0}
PAIRWISE = {"loss": "bpr", "negatives": 1, "group_size": 1, "weight_decay": 0}
FORMS = [
    {},
    {"preset": "paper"},
    {"preset": "authors"},
    {"layers": 3, "heads": 1},
    {"layers": 0},
    {"time_encoding": "cosine", "time_origin": "absolute"},
    {"time_encoding": "position", "sampler": "uniform"},
    {"time_encoding": "none", "block": "plain"},
    {"aggregator": "mean"},
    {"aggregator": "lstm"},
    {"aggregator": "lstm", "time_encoding": "cosine", "score": "mlp"},
]


def random_events(count=60, seed=0, start=START):
    """A dense little graph with repeated pairs and many tied times."""
    rng = np.random.default_rng(seed)
    return Events.from_rows(
        rng.integers(6, size=count), rng.integers(8, size=count), start + rng.integers(30, size=count) * HOUR
    )


EVENTS = random_events()
END = int(EVENTS.time[-1])


def untrained(events=EVENTS, together=False, repeats=False, **changes):
    problem = Problem(events.n_users, events.n_items, together, repeats)
    model = build(TGSRec, TGSRecSettings.parse(SMALL | changes, "tgsrec"), problem, seed=0)
    model.refresh(events)
    return model.eval()


def literal_of(model, salt=0):
    sampler = Sampler(model.settings.sampler, model.settings.neighbours, salt)
    return Literal(model, EVENTS, lambda node, degree: sampler.draw(np.array([node]), np.array([degree]))[1])


def batch_of(model, firsts, events=EVENTS):
    return build_batch(events, np.array(firsts), model.settings, model.problem, np.random.default_rng(0))


def live(events, users, times, **options):
    timeline = events if isinstance(events, Timeline) else Timeline.of(events)
    return timeline.live(np.array(users), np.array(times), **options)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_training_matches_the_literal_form_in_value_and_gradient(form, together):
    model = untrained(together=together, repeats=True, **form | PAIRWISE).train()
    batch = batch_of(model, range(0, len(EVENTS), 3))
    positive, negative = literal_of(model, batch.salt).pair_scores(batch.positions[:, 0], batch.negatives[:, 0])
    losses = model.loss(batch)[0], softplus(negative - positive)[batch.usable.ravel()].mean()
    assert_allclose(*(loss.item() for loss in losses), **CLOSE)
    gradients = (torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True) for loss in losses)
    for fast, slow in zip(*gradients, strict=True):
        assert_allclose(fast, slow, rtol=1e-3, atol=1e-5 * max(1, float(slow.abs().max())))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_cached_ranking_matches_the_literal_form(form):
    model, positions = untrained(**form), np.array([0, 31, 58])
    literal, past = literal_of(model), Timeline.of(EVENTS).before(EVENTS, positions, False)
    scores(model, past.take(np.array([1])))  # so that some keys come from the cache, and others are new
    with torch.no_grad():
        requests = zip(past.user, past.time, past.sequence, strict=True)
        expected = [literal.scores(*request, range(EVENTS.n_items)) for request in requests]
    assert_allclose(scores(model, past), torch.stack(expected), **CLOSE)


def test_a_period_reads_items_at_its_start_and_users_at_the_request():
    model, later = untrained(period_hours=6.5), int(EVENTS.time[0]) + 6 * HOUR + HOUR // 2
    with torch.no_grad():
        expected = literal_of(model).scores(2, later + 6 * HOUR, 0, range(EVENTS.n_items), items_time=later)
    assert_allclose(scores(model, live(EVENTS, [1, 2], [END, later + 6 * HOUR]))[1], expected, **CLOSE)


def test_a_period_is_exact_for_times_on_its_grid():
    for past in (Timeline.of(EVENTS).before(EVENTS, np.arange(60), False), live(EVENTS, [0], [END])):
        assert_allclose(scores(untrained(period_hours=1), past), scores(untrained(), past), **CLOSE)


def test_a_group_reads_its_items_at_its_first_event():
    model = untrained(group_size=4, negatives=3)
    batch, literal = batch_of(model, [40]), literal_of(model)
    with torch.no_grad():
        found = torch.cat(model.batch_scores(batch), dim=2)[0]
        for row, at in zip(found, batch.positions[0], strict=True):
            request = EVENTS.user[at], EVENTS.time[at], EVENTS.sequence[at]
            items = [EVENTS.item[at], *batch.negatives[0]]
            assert_allclose(row, literal.scores(*request, items, items_time=EVENTS.time[40]), **CLOSE)


@pytest.mark.parametrize("period_hours", [0, 7])
@settings(derandomize=True, max_examples=8, deadline=None)
@given(seed=strategies.integers(1, 99), hour=strategies.integers(5, 29))
def test_events_from_the_request_on_change_nothing(period_hours, seed, hour):
    model, now = untrained(sampler="uniform", period_hours=period_hours), START + hour * HOUR
    earlier = EVENTS.take(EVENTS.time < now)
    rewritten = Events.join([earlier, random_events(seed=seed, start=now)])
    results = [
        scores(model, replace(live(Timeline((log,), 6, 8), range(6), [now] * 6), cutoff=np.full(6, now)))
        for log in (EVENTS, earlier, rewritten)
    ]
    assert_allclose(results[1], results[0], **CLOSE)
    assert_allclose(results[2], results[0], **CLOSE)


@pytest.mark.parametrize("period_hours", [0, 7])
@settings(derandomize=True, max_examples=8, deadline=None)
@given(seed=strategies.integers(1, 99), hour=strategies.integers(-5, 40))
def test_live_layers_equal_one_log_even_when_they_arrive_late(period_hours, seed, hour):
    layered, joined = (untrained(sampler="uniform", period_hours=period_hours) for _ in range(2))
    timeline = Timeline.of(EVENTS)
    for number in range(3):
        late = random_events(5, seed + number, START + hour * HOUR)
        timeline = timeline.appended(replace(late, sequence=late.sequence + 100 * (number + 1)))
        request = range(6), [END + 2 * DAY] * 6
        expected = scores(joined, live(Events.join(timeline.layers), *request))
        assert_allclose(scores(layered, live(timeline, *request)), expected, **CLOSE)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 0, 1]])
def test_neighbours_are_the_strictly_earlier_edges(order):
    graph = Graph([Events.from_rows(order, [0] * 4, np.array([10, 20, 20, 30])[order])])
    horizon = graph.horizon(np.array([10, 20, 21, 31]))
    degrees, _, edges = graph.sample("item", np.zeros(4, dtype=int), horizon, Sampler("uniform", 9))
    assert degrees.tolist() == [0, 1, 3, 4]
    assert [set(row) for row in np.split(graph.column("user", edges), [1, 4])] == [{0}, {0, 1, 2}, {0, 1, 2, 3}]


@pytest.mark.parametrize(("kind", "subsets"), [("recent", 1), ("uniform", 10), ("replace", 35)])
def test_samplers_draw_evenly_and_regardless_of_batch_mates(kind, subsets):
    sampler = Sampler(kind, 3)
    ranks = sampler.draw(np.arange(5000), np.full(5000, 5))[1].reshape(-1, 3)
    assert len(Counter(map(tuple, ranks))) == subsets
    shares = np.bincount(ranks.ravel()) / len(ranks)
    assert_allclose(shares, [0, 0, 1, 1, 1] if kind == "recent" else [0.6] * 5, atol=0.03)
    lengths, others = sampler.draw(np.array([9, 77, 3]), np.array([0, 5, 2]))
    assert lengths.tolist() == [0, 3, 3 if kind == "replace" else 2]
    assert others[:3].tolist() == ranks[77].tolist()


def test_paired_features_give_the_temporal_kernel():
    features = TimeEncoding(TGSRecSettings())(torch.tensor([0, 5, 1e9], dtype=torch.float64)).detach()
    assert_allclose(features.square().sum(1), 1, **CLOSE)
    single = TimeEncoding(TGSRecSettings(time_dim=2, frequencies="raw"))
    single.spectrum.data.fill_(math.pi / 2)
    features = single(torch.tensor([7, 8, 9], dtype=torch.float64)).detach()
    assert_allclose(features @ features[0], [1, 0, -1], atol=1e-5)


def test_fixed_frequencies_get_no_gradient():
    for learn in (True, False):
        model = untrained(learn_frequencies=learn)
        model.loss(batch_of(model, [0]))[0].backward()
        assert (model.network.time.spectrum.grad is not None) == learn


def test_elapsed_time_needs_no_origin_and_resolves_seconds():
    def ranked(shift, seconds):
        events = Events.from_rows([0, 0, 1], [0, 1, 1], shift + np.array(seconds) * SECOND)
        return scores(model, live(events, [0], [shift + 3 * SECOND]))

    model = untrained(random_events(start=0))
    assert_allclose(ranked(START, [1, 2, 0]), ranked(0, [1, 2, 0]), **CLOSE)
    assert np.abs(ranked(START, [1, 2, 0]) - ranked(START, [2, 1, 0])).max() > 1e-3


def test_no_layers_is_matrix_factorisation():
    model = untrained(layers=0)
    expected = model.network.users.weight[1:] @ model.network.items.weight[1:].T
    assert_allclose(scores(model, live(EVENTS, range(6), [END] * 6)), expected.detach(), **CLOSE)


@pytest.mark.parametrize(("loss", "expected"), [("bpr", math.log(2)), ("bce", 2 * math.log(2))])
def test_equal_scores_cost_log_two(loss, expected):
    model = untrained(loss=loss, negatives=5, group_size=4)
    value = model.ranking_loss(torch.zeros(2, 4, 1), torch.zeros(2, 4, 5), batch_of(model, [-2, 20]))
    assert value.item() == pytest.approx(expected)


def test_the_sampled_softmax_estimates_the_full_one():
    model, logits = untrained(repeats=True, negatives=4096, group_size=10), torch.linspace(-2, 2, 8)
    batch = batch_of(model, [-3, 12, 55])
    targets = logits[EVENTS.item[batch.positions]]
    value = model.ranking_loss(targets[..., None], logits[batch.negatives][:, None].expand(-1, 10, -1), batch)
    assert value.item() == pytest.approx((logits.logsumexp(0) - targets[batch.real]).mean().item(), abs=0.03)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {3, 4}),
        ({"together": True}, {1, 3, 4}),
        ({"negatives_outside": "all"}, {4}),
        ({"repeats": True}, {0, 1, 3, 4}),
    ],
)
def test_negatives_leave_out_what_the_user_has(options, expected):
    events = Events.from_rows([0, 0, 0, 0, 1], range(5), [1, 2, 2, 3, 4])
    batch = batch_of(untrained(events, group_size=1, negatives=200, **options), [2], events)
    assert set(batch.negatives[0][batch.usable[0, 0]]) == expected


@pytest.mark.parametrize("shuffle", [True, False])
def test_an_epoch_holds_every_event_once(shuffle):
    rng = np.random.default_rng(0)
    epoch = untrained(group_size=7, batch_size=14, shuffle=shuffle).batches(EVENTS, rng)
    seen = [at for group in epoch.groups for batch in [epoch.build(group, rng)] for at in batch.positions[batch.real]]
    assert sorted(seen) == list(range(len(EVENTS)))
    assert (seen != sorted(seen)) == shuffle


def test_the_two_penalties():
    def loss(**options):
        return untrained(**options).loss(batch_of(model, [0]))[0].item()

    model = untrained(weight_decay=0)
    tables, plain = torch.cat([model.network.users.weight, model.network.items.weight]), loss(weight_decay=0)
    squares = sum(weight.square().sum().item() for weight in model.parameters())
    assert loss(weight_decay=0.5) - plain == pytest.approx(0.5 * tables.norm().item(), rel=1e-4)
    assert loss(weight_decay=0.5, penalty="squared") - plain == pytest.approx(0.5 * squares, rel=1e-4)


def test_attention_sums_to_one_over_real_edges_in_any_order():
    queries, lengths = 3 * torch.randn(2, 4, 5, generator=torch.manual_seed(0)), torch.tensor([3, 0, 1, 2])
    weights = attend(queries, torch.eye(5), Links(lengths, torch.tensor([0, 1, 2, 4, 1, 3])))
    assert_allclose(weights.sum(2), [[1, 0, 1, 1]] * 2, **CLOSE)
    assert weights[:, 2, 4].tolist() == [1, 1]
    assert_allclose(attend(queries, torch.eye(5), Links(lengths, torch.tensor([2, 0, 1, 4, 3, 1]))), weights, **CLOSE)


def test_merging_repeated_draws_keeps_value_and_gradient_under_dropout():
    torch.manual_seed(0)
    queries, keys = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3, 2), (4, 2)))
    links, kept = Links(torch.tensor([3, 0, 2]), torch.tensor([0, 2, 2, 1, 2])), 2 * torch.randint(2, (2, 5)).double()
    assert torch.autograd.gradcheck(lambda *inputs: attend(*inputs, links.merged, kept), (queries, keys))
    assert links.merged.columns.tolist() == [0, 2, 1, 2]
    assert torch.allclose(attend(queries, keys, links.merged, kept), attend(queries, keys, links, kept))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_nodes_without_history_have_finite_gradients(form):
    model = untrained(**form | PAIRWISE | {"dropout": 0.5}).train()
    model.loss(batch_of(model, [0]))[0].backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


@pytest.mark.parametrize(("time_encoding", "moves"), [("pairs", True), ("cosine", True), ("none", False)])
def test_scores_move_with_the_request_time_only_through_its_encoding(time_encoding, moves):
    model = untrained(time_encoding=time_encoding)
    soon, later = scores(model, live(EVENTS, [0, 0], [END + HOUR, END + WEEK]))
    assert (np.abs(soon - later).max() > 1e-3) == moves == model.uses_request_time


def test_a_list_made_ahead_does_not_read_the_gap_since_the_last_event():
    model, times = untrained(period_hours=1000), [END + HOUR, END + WEEK]  # items stand still
    assert_allclose(*scores(model, live(EVENTS, [0, 0], times, ahead=True)), **CLOSE)
    assert not np.allclose(*scores(model, live(EVENTS, [0, 0], times)), **CLOSE)


def test_an_anonymous_history_counts_like_a_new_users_events():
    model, items, times = untrained(), np.array([1, 2]), END + np.array([1, 1]) * HOUR
    recorded = Timeline.of(EVENTS).appended(Events.from_rows([6, 6], items, times, first_sequence=60))
    anonymous = live(recorded, [-1, -1], times, given=Histories(np.array([2, 0]), items, times))
    with_history, without = scores(model, anonymous)
    assert_allclose(with_history, scores(model, live(recorded, [6], times[:1]))[0], **CLOSE)
    assert not np.allclose(with_history, without, **CLOSE)


def test_defaults_follow_the_log():
    def sized(count, items, clock=True, **chosen):
        events = Events.from_rows(np.arange(count) % 50, np.arange(count) % items, np.arange(count) * HOUR // 10)
        return TGSRec.sized(TGSRecSettings(**chosen), events, Problem(50, items, clock=clock))

    assert sized(500, 40).period_hours == 0
    assert sized(50_000, 5000).period_hours == 12
    assert sized(50_000, 5000, period_hours=0).period_hours == 0
    assert sized(500, 40, clock=False).time_encoding == "position"
    with pytest.raises(EnsueError, match="GB of memory"):
        sized(500_000, 5000, dim=1024, time_dim=1024, layers=3)
    with pytest.raises(EnsueError, match="must divide"):
        TGSRecSettings.parse({"heads": 3}, "tgsrec")
