"""embedlab.aggregate: its bits, its derivatives, its memory and its errors."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.profiler import ProfilerActivity, profile

import embedlab
from tests.ops.oracles import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    INDEX_DTYPES,
    accumulators,
    assert_same_bits,
    ordered_scatter,
    skewed,
    values,
)

REDUCTIONS = "sum", "mean", "amax", "amin"


def graph(nodes, edges, rows=None, dtype=torch.int64):
    """Some nodes have hundreds of edges, and many have none."""
    return skewed(nodes, edges, seed=1, dtype=dtype), skewed(rows or nodes, edges, seed=2, dtype=dtype)


def by_loop(x, senders, receivers, weights, reduce, rows):
    """torch's amax shares a gradient equally among ties, too."""
    terms = torch.stack([x[sender] for sender in senders.tolist()])
    if weights is not None:
        terms = terms * weights.view(*weights.shape, *[1] * (x.dim() - weights.dim()))
    parts = [terms[receivers == row] for row in range(rows)]
    return torch.stack([getattr(part, reduce)(0) if len(part) else part.sum(0) for part in parts])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("index_dtype", INDEX_DTYPES, ids=str)
@pytest.mark.parametrize("width", [1, 5, 16, 40])
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_sums_have_the_shared_order(device, dtype, index_dtype, width, reduce):
    senders, receivers = graph(90, 700, 70, index_dtype)
    x, upstream = values(90, width, dtype=dtype).requires_grad_(), values(70, width, dtype=dtype, seed=3)
    for weights in (None, values(700, dtype=dtype, seed=4))[: 1 if dtype == F64 else 2]:
        factors = None if weights is None else accumulators(weights)
        out = embedlab.aggregate(x, senders, receivers, weights, reduce=reduce, rows=70)
        assert_same_bits(out, ordered_scatter(x[senders], receivers, 70, factors, reduce == "mean"))
        if reduce == "sum":
            [got] = torch.autograd.grad(out, x, upstream)
            assert_same_bits(got, ordered_scatter(upstream[receivers], senders, 90, factors))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_sum_and_its_weights_gradient_have_the_bits_of_a_bag(device, dtype):
    senders, receivers = graph(60, 5000)
    x, weights = values(60, 24, dtype=dtype), values(5000, dtype=dtype, seed=4).requires_grad_()
    order = receivers.argsort(stable=True)
    offsets = torch.searchsorted(receivers[order], torch.arange(60))
    bags = embedlab.embedding_bag(senders[order], x, offsets, mode="sum", per_sample_weights=weights[order])
    out = embedlab.aggregate(x, senders, receivers, weights)
    assert_same_bits(out, bags)
    assert_same_bits(*(torch.autograd.grad(y, weights, x)[0] for y in (out, bags)))


@pytest.mark.parametrize("dtype", [F64, F32, BF16], ids=str)
@pytest.mark.parametrize("width", [1, 3, 16])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_each_head_has_the_bits_of_its_own_call(device, dtype, width, reduce):
    senders, receivers = graph(50, 600)
    x, weights = values(50, 3, width, dtype=dtype), values(600, 3, dtype=dtype, seed=4)
    upstream = values(50, 3, width, dtype=dtype, seed=5)

    def results(x, weights, upstream):
        inputs = x.detach().requires_grad_(), weights.detach().requires_grad_()
        out = embedlab.aggregate(inputs[0], senders, receivers, inputs[1], reduce=reduce)
        return out, *torch.autograd.grad(out, inputs, upstream)

    together = results(x, weights, upstream)
    for head in range(3):
        for got, want in zip(together, results(x[:, head], weights[:, head], upstream[:, head]), strict=True):
            assert_same_bits(got[:, head], want)
    assert_same_bits(results(x.flatten(1), weights, upstream.flatten(1))[0], together[0].flatten(1))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("shape, heads", [((), None), ((), ()), ((11,), None), ((11,), ()), ((2, 9), (2,))])
def test_values_and_gradients_with_many_ties(device, reduce, shape, heads):
    senders, receivers = graph(12, 150, 9)
    x = values(12, *shape, dtype=F64).clamp(-1, 1).round().requires_grad_()
    weights = None if heads is None else values(150, *heads, dtype=F64).sign().requires_grad_()
    inputs, upstream = [t for t in (x, weights) if t is not None], values(9, *shape, dtype=F64, seed=3)
    got = embedlab.aggregate(x, senders, receivers, weights, reduce=reduce, rows=9)
    want = by_loop(x, senders, receivers, weights, reduce, 9)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, upstream) for y in (got, want)))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("heads", [(), (2,)])
def test_derivatives_of_higher_order_and_forward_mode(device, reduce, heads):
    senders, receivers = graph(4, 7, 5)
    inputs = (
        values(4, 2, 2, dtype=F64).requires_grad_(),
        values(7, *heads, dtype=F64, seed=4).requires_grad_(),
    )

    def function(x, weights):
        return embedlab.aggregate(x, senders, receivers, weights, reduce=reduce, rows=5)

    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_vmap_and_compile_give_eagers_bits(reduce):
    senders, receivers = graph(20, 200)
    xs, weights = values(3, 20, 8), values(200, seed=4)

    def loss(x, weights):
        return (
            embedlab.aggregate(x, senders, receivers, weights, reduce=reduce, rows=x.size(0)) * xs[0]
        ).sum()

    gradients = torch.func.grad(loss, (0, 1))
    batched = torch.vmap(gradients, (0, None))(xs, weights)
    inputs = xs[1].clone().requires_grad_(), weights.clone().requires_grad_()
    torch._dynamo.reset()
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)(*inputs)
    for want, one, other in zip(
        gradients(xs[1], weights), batched, torch.autograd.grad(compiled, inputs), strict=True
    ):
        assert_same_bits(one[1], want)
        assert_same_bits(other, want)


@pytest.mark.parametrize("width", [1, 20])
def test_a_nan_wins_wherever_it_comes_and_zeros_have_one_order(device, width):
    x = torch.tensor([1.0, torch.nan, -0.0, 0.0, -torch.inf])[:, None].repeat(1, width)
    senders, receivers = torch.tensor([[0, 1, 1, 0, 2, 3, 3, 2, 4], [0, 0, 1, 1, 2, 2, 3, 3, 4]])
    for reduce, zero in (("amax", 0.0), ("amin", -0.0)):
        out = embedlab.aggregate(x, senders, receivers, reduce=reduce, rows=6)
        assert out[:2].isnan().all()
        assert_same_bits(out[2:], torch.tensor([zero, zero, -torch.inf, 0.0])[:, None].repeat(1, width))


def test_a_half_precision_mean_does_not_overflow(device):
    edges = torch.zeros(1000, dtype=torch.int64)
    out = embedlab.aggregate(torch.full((1, 8), 1000, dtype=F16), edges, edges, reduce="mean")
    assert out.eq(1000).all()


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(
    "nodes, width, edges, rows", [(3, 4, 0, 2), (0, 4, 0, 2), (3, 4, 0, 0), (3, 0, 5, 2)]
)
def test_empty_axes(device, reduce, nodes, width, edges, rows):
    index = torch.zeros(edges, dtype=torch.int64)
    inputs = values(nodes, width).requires_grad_(), values(edges).requires_grad_()
    out = embedlab.aggregate(inputs[0], index, index, inputs[1], reduce=reduce, rows=rows)
    assert_same_bits(out, torch.zeros(rows, width))
    for got, given in zip(torch.autograd.grad(out.sum(), inputs), inputs, strict=True):
        assert_same_bits(got, torch.zeros_like(given))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_layouts_and_thread_counts_change_no_bit(reduce):
    edges, x, weights = torch.stack(graph(3000, 60_000), 1), values(3000, 2, 32), values(60_000, 2, seed=4)

    def results(threads, x, senders, receivers, weights):
        torch.set_num_threads(threads)
        inputs = x.detach().requires_grad_(), weights.detach().requires_grad_()
        out = embedlab.aggregate(inputs[0], senders, receivers, inputs[1], reduce=reduce)
        return out, *torch.autograd.grad(out, inputs, x)

    before = torch.get_num_threads()
    try:
        want = results(1, x, *edges.T.contiguous(), weights)
        got = results(5, x.mT.contiguous().mT, edges[:, 0].int(), edges[:, 1], weights.T.contiguous().T)
    finally:
        torch.set_num_threads(before)
    for pair in zip(got, want, strict=True):
        assert_same_bits(*pair)


def test_more_senders_than_a_sorted_word_has_room_for():
    (senders, receivers), row, weights = graph(3000, 9000), values(1, 8), values(9000, seed=4)
    got = embedlab.aggregate(row.expand(2**40, 8), senders * 2**28, receivers, weights, rows=3000)
    assert_same_bits(got, embedlab.aggregate(row, senders * 0, receivers, weights, rows=3000))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_no_temporary_has_a_row_for_each_edge(reduce):
    senders, receivers = graph(100, 20_000)
    x, weights = values(100, 2, 32).requires_grad_(), values(20_000, 2).requires_grad_()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        embedlab.aggregate(x, senders, receivers, weights, reduce=reduce).sum().backward()
    largest = max(event.nbytes() for event in run.profiler.kineto_results.events())
    assert 20_000 * 8 <= largest <= 20_000 * 16  # the sort's two words, of a row's 256 bytes


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("width", [0, 1, 8])
@pytest.mark.parametrize("sender, receiver, rows", [(3, 0, 5), (-1, 0, 5), (0, 5, 5), (0, -1, 5), (0, 0, 0)])
def test_a_bad_index_is_an_index_error(reduce, width, sender, receiver, rows):
    edges = torch.tensor([0, sender]), torch.tensor([0, receiver])
    with pytest.raises(IndexError, match="a sender or a receiver is"):
        embedlab.aggregate(torch.ones(3, width), *edges, reduce=reduce, rows=rows)


@pytest.mark.parametrize(
    "change, error, phrase",
    [
        ({"reduce": "prod"}, ValueError, "reduce must be"),
        ({"rows": -1}, ValueError, "rows is negative"),
        ({"x": torch.tensor(1.0)}, ValueError, "no dimensions"),
        ({"x": torch.ones(3, 4, dtype=torch.int64)}, NotImplementedError, "floating-point"),
        ({"senders": torch.tensor([0])}, ValueError, "vectors of one length"),
        ({"receivers": torch.tensor([[0, 1]])}, ValueError, "vectors of one length"),
        ({"senders": torch.zeros(2)}, RuntimeError, "int32/int64 for senders"),
        ({"senders": None}, TypeError, "senders"),
        ({"weights": torch.ones(3)}, ValueError, r"\(edges,\) or \(edges, heads\)"),
        ({"weights": torch.ones(2, 3)}, ValueError, r"\(edges,\) or \(edges, heads\)"),
        ({"weights": torch.ones(2, dtype=F64)}, RuntimeError, "x's dtype"),
    ],
)
def test_bad_arguments(change, error, phrase):
    given = {"x": torch.ones(3, 4), "senders": torch.tensor([0, 1]), "receivers": torch.tensor([1, 2])}
    with pytest.raises(error, match=phrase):
        embedlab.aggregate(**given | change)
