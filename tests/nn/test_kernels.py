"""The compiled kernels and their torch forms both match plain loops, in value and gradient."""

import shutil

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

from ensue.nn import kernels
from ensue.nn.attention import GAP_BUCKETS, Packing, causal_attention, gap_bucket, gap_buckets
from ensue.nn.bags import Bags, as_panels, panel_bags
from ensue.nn.dropout import Dropout
from ensue.nn.select import best_columns
from ensue.nn.softmax import Masks, log_partition, softmax_loss
from ensue.nn.tables import IdTable, by_code
from ensue.nn.transformer import Transformer
from ensue.retrieval.index import VectorIndex
from tests.filters import filter_of


@pytest.fixture(params=["compiled", "torch"])
def either_form(request, monkeypatch):
    monkeypatch.setenv("ENSUE_KERNELS", "1" if request.param == "compiled" else "0")
    if request.param == "compiled" and not shutil.which("gcc"):
        pytest.skip("no compiler")
    assert kernels.available(torch.zeros(1)) == (request.param == "compiled")
    torch.manual_seed(0)


def assert_same_function(fast, literal, inputs, tolerance=2e-4):
    probe = torch.randn_like(literal)
    assert_close(fast.float(), literal, atol=tolerance, rtol=tolerance)
    for one, other in zip(*(torch.autograd.grad((out * probe).sum(), inputs) for out in (fast, literal)), strict=True):
        assert_close(one, other, atol=tolerance * float(other.abs().max()), rtol=tolerance)


def literal_attention(qkv, packing, heads, distance, gap):
    out = torch.zeros(len(qkv), qkv.shape[1] // 3)
    for start, end in zip(packing.offsets, packing.offsets[1:], strict=False):
        query, key, value = qkv[start:end].unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)
        back = torch.arange(end - start)[:, None] - torch.arange(end - start)
        logits = query @ key.mT / query.shape[-1] ** 0.5
        if distance is not None:
            logits = logits + distance.flip(1)[:, back.abs()]
            logits = logits + gap[:, gap_bucket(packing.asked[start:end, None] - packing.happened[start:end])]
        out[start:end] = (logits.masked_fill(back < 0, -torch.inf).softmax(-1) @ value).transpose(0, 1).flatten(1)
    return out


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(
    ("heads", "size", "dtype"), [(2, 32, torch.float32), (3, 5, torch.float32), (1, 48, torch.bfloat16)]
)
def test_attention(either_form, biased, heads, size, dtype):
    offsets = torch.tensor([0, 1, 70, 2, 8, 16, 17, 33]).cumsum(0)
    happened = (torch.rand(150, dtype=torch.float64) * 20).exp().cumsum(0)
    packing = Packing(offsets, happened + 100 * torch.rand(150, dtype=torch.float64), happened)
    qkv = torch.randn(150, 3 * heads * size, requires_grad=True)
    biases = [torch.randn(heads, width, requires_grad=True) if biased else None for width in (80, GAP_BUCKETS)]
    fast, literal = (
        causal_attention(qkv.to(dtype), packing, heads, *biases),
        literal_attention(qkv, packing, heads, *biases),
    )
    assert_same_function(fast, literal, [qkv, *biases] if biased else [qkv], 2e-4 if dtype == torch.float32 else 4e-2)


@pytest.mark.parametrize(
    ("columns", "dim", "half", "shift"),
    [(3, 8, False, 0), (9000, 8, False, 0), (37, 8, True, 0)]
    + [(*size, half, shift) for half in (False, True) for *size, shift in ((333, 96, 0), (70, 32, 200), (70, 32, -70))],
)
def test_log_partition(either_form, columns, dim, half, shift):
    shapes = (300, dim), (columns, dim), (columns,), (300,)
    inputs = queries, table, bias, extra = [torch.randn(shape, requires_grad=True) for shape in shapes]
    table.data /= dim**0.5
    bias.data += shift
    extra.data += shift
    weights, starts = torch.rand(300), torch.randint(20, (300,))
    masks = Masks(torch.randint(-1, columns, (30,)), starts, starts + torch.randint(10, (300,)))
    logits = queries @ table.T + bias
    for row in range(300):
        hidden = masks.columns[masks.starts[row] : masks.ends[row]]
        logits[row, hidden[hidden >= 0]] = -torch.inf
    literal = weights @ torch.cat([logits, extra[:, None]], dim=1).logsumexp(1)
    with torch.autocast("cpu", enabled=half):
        fast = log_partition(queries, table, bias, weights, extra, masks)
    assert_same_function(fast, literal, inputs, 2e-2 if half else 2e-4)


def test_softmax_loss_is_cross_entropy(either_form):
    inputs = queries, table, bias = [torch.randn(shape, requires_grad=True) for shape in ((50, 8), (21, 8), (21,))]
    targets = torch.randint(21, (50,))
    literal = torch.nn.functional.cross_entropy(queries @ table.T + bias, targets)
    assert_same_function(softmax_loss(queries, table, targets, bias), literal, inputs)


def test_dropout_keeps_the_mean_and_varies():
    dropout, ones = Dropout(0.3), torch.ones(200, 200)
    first, second = dropout(ones), dropout(ones)
    assert float((first == 0).float().mean()) == pytest.approx(0.3, abs=0.02)
    assert float(first.mean()) == pytest.approx(1, abs=0.03)
    assert not torch.equal(first, second)
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize(("columns", "k"), [(5003, 11), (4096, 100), (700, 1), (50, 50), (5, 9)])
@pytest.mark.parametrize("compiled", ["1", "0"])
def test_the_best_columns_are_a_stable_sort(monkeypatch, compiled, columns, k):
    monkeypatch.setenv("ENSUE_KERNELS", compiled)
    check_best_columns(columns, k)


def test_arrays_and_tensors_get_the_same_gap_buckets():
    seconds = torch.tensor([0, -0.4, 1, 59.9, 86_400, -3e7, 1e15], dtype=torch.float64)
    assert gap_buckets(seconds.numpy()).tolist() == gap_bucket(seconds).tolist()


def check_best_columns(columns, k):
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(40, columns + 1, generator=generator).round(decimals=1)[:, 1:]
    allowed = torch.rand(40, columns, generator=generator) < torch.linspace(0, 1.1, 40)[:, None]
    open_scores = scores.masked_fill(~allowed, -torch.inf)
    values, order = open_scores.sort(descending=True, stable=True)
    expected = torch.nn.functional.pad(order.masked_fill(values.isinf(), -1), (0, k), value=-1)[:, :k]
    log_sums = np.empty(len(scores), dtype=np.float32)
    found = best_columns(scores, k, allowed.numpy(), log_sums)
    assert found.tolist() == best_columns(open_scores, k).tolist() == expected.tolist()
    assert log_sums == pytest.approx(open_scores.logsumexp(1).nan_to_num(neginf=0).numpy(), abs=1e-4)


@pytest.mark.parametrize(("codes", "share"), [(60_000, 0.9), (60_040, 0.9), (59_000, 0.01)])
def test_a_coarse_table_gives_the_exact_top(codes, share):
    items = IdTable("item", 60_000, 24, std=1.0)
    weight, bias, query = items.weight.detach(), torch.randn(60_001), torch.randn(1, 24)
    if not shutil.which("gcc"):
        pytest.skip("no C compiler")
    allowed = torch.rand(1, codes) < share
    exact = by_code(query @ weight.T + bias, codes)[allowed]
    coarse = torch.from_numpy(VectorIndex(weight, bias).all_scores(query, 0, filter_of(allowed.numpy())))[allowed]
    assert coarse.topk(100).values == pytest.approx(exact.topk(100).values, abs=1e-4)
    assert coarse == pytest.approx(exact, abs=0.3)


@pytest.mark.parametrize(
    ("layers", "dim", "hidden", "tempo"), [(2, 32, 48, True), (1, 16, 16, False), (3, 48, 32, True)]
)
def test_compiled_last_states_are_those_of_the_layers(layers, dim, hidden, tempo):
    torch.manual_seed(0)
    network = Transformer(dim, layers, 2, hidden, 0.0, gated=tempo, distances=40 * tempo, gaps=tempo)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    times, x = torch.rand(63, dtype=torch.float64).cumsum(0) * 1000, torch.randn(63, dim)
    packing = Packing(torch.tensor([0, 1, 38, 41, 60, 63]), times + 5, times)
    expected = network.eval()(x, packing)[packing.last_rows].detach()
    with torch.no_grad():
        torch.testing.assert_close(network(x, packing, last_only=True), expected, rtol=1e-3, atol=1e-4)


def test_panel_bags_are_products_with_the_table():
    if not kernels.available(torch.zeros(1)):
        pytest.skip("no C compiler")
    rng = np.random.default_rng(0)
    table = sparse.random_array((50, 70), density=0.4, dtype=np.float32, rng=rng).tocsr()
    offsets, rows, weights = np.array([0, 0, 40, 43]), rng.integers(50, size=43), list(rng.random((2, 43)))
    for found, each in zip(
        panel_bags(as_panels(table), Bags(offsets, rows, np.transpose(weights))), weights, strict=True
    ):
        expected = (sparse.csr_array((each, rows, offsets), (3, 50)) @ table).toarray()
        assert found == pytest.approx(np.pad(expected, ((0, 0), (0, 26))), abs=1e-4)


@pytest.mark.skipif(not kernels.enabled(), reason="the kernels are not built")
def test_a_call_converts_what_the_kernel_reads_and_refuses_what_it_cannot_write():
    widest = np.zeros(1, dtype=np.int64)
    items = np.array([[4, 1, 4, -1]])
    kernels.call("distinct_items", items, np.ones((4, 2), dtype=np.int32).T[:1], 1, np.int64(4), 9, widest)
    assert items.tolist() == [[1, 4, 9, 9]]
    with pytest.raises(TypeError, match="cannot write"):
        kernels.call("distinct_items", items.astype(np.float64), items > 0, 1, 4, 9, widest)
    with pytest.raises(TypeError, match="takes 6"):
        kernels.call("distinct_items", items)
