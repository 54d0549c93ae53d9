"""index_select, index_add and scatter_add: stock's values, errors and derivatives, and torch's transforms."""

import pytest
import torch
from torch import tensor

import embedlab
from tests.ops.oracles import F64, assert_same_bits, grad, ordered_scatter, skewed, values

# Each takes a namespace, two 4 x 3 tensors and 4 indices below 3.
CALLS = {
    "select rows": lambda ops, x, y, i: ops.index_select(x * y, 0, i),
    "select columns": lambda ops, x, y, i: ops.index_select(x * y, -1, i),
    "add rows": lambda ops, x, y, i: ops.index_add(x, 0, i, y, alpha=-1.5),
    "add columns": lambda ops, x, y, i: ops.index_add(x, 1, i[1:], y),
    "add elements": lambda ops, x, y, i: ops.scatter_add(x, 0, torch.stack([i, i.flip(0), i], 1), y),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def operands():
    return *(values(4, 3, dtype=F64, seed=seed).requires_grad_() for seed in (1, 2)), tensor([2, 0, 2, 1])


@each_call
def test_values_and_derivatives_of_three_orders(device, call):
    x, y, index = operands()
    torch.testing.assert_close(call(embedlab, x, y, index.int()), call(torch, x, y, index))

    def cubed(x, y):
        return call(embedlab, x, y, index) ** 3

    assert torch.autograd.gradcheck(cubed, (x, y), check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(
        lambda x, y: grad(cubed(x, y), y, create_graph=True), (x, y), check_fwd_over_rev=True, fast_mode=True
    )


def test_the_part_of_src_that_the_index_leaves_out_has_no_gradient():
    src = torch.ones(2, 3, requires_grad=True)
    out = embedlab.scatter_add(torch.zeros(2, 2), 1, tensor([[1, 1]]), src)
    assert (out.tolist(), grad(out, src).tolist()) == ([[0, 2], [0, 0]], [[1, 1, 0], [0, 0, 0]])


def test_the_gradient_of_index_select_keeps_the_order(device):
    table, index = values(20, 12).requires_grad_(), skewed(20, 400)
    for upstream in (values(400, 12), values(12, 400).T, tensor(0.1).expand(400, 12)):
        got = grad(embedlab.index_select(table, 0, index), table, upstream)
        assert_same_bits(got, ordered_scatter(upstream, index, 20))


@each_call
@pytest.mark.parametrize("dims", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_vmap_equals_a_loop(call, dims):
    given = [t.detach() for t in operands()]
    batched = [t if d is None else torch.stack([t, t.flip(0)]) for t, d in zip(given, dims, strict=True)]
    want = [
        call(torch, *(t if d is None else t[n] for t, d in zip(batched, dims, strict=True))) for n in (0, 1)
    ]
    torch.testing.assert_close(torch.vmap(call, (None, *dims))(embedlab, *batched), torch.stack(want))


def everything(ops, x, y, index):
    return sum(call(ops, x, y, index).sin().sum() for call in CALLS.values())


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiles_as_one_graph(backend, dynamic):
    x, y, index = operands()
    got = torch.compile(everything, fullgraph=True, backend=backend, dynamic=dynamic)(embedlab, x, y, index)
    want = everything(torch, x, y, index)
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, (x, y))) for loss in (got, want)))


def test_compiled_autograd_keeps_alpha():
    x, y, index = operands()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager")):
        for alpha in (2, 3):
            embedlab.index_add(x, 0, index, y, alpha=alpha).sum().backward()
    assert y.grad.unique().tolist() == [5]


def test_out_is_resized_or_updated_where_it_lies():
    x, y, index = (t.detach() for t in operands())
    out = x.new_empty(0)
    assert embedlab.index_select(x, 1, index, out=out) is out and out.equal(x[:, index])
    want, version = torch.index_add(x, 0, index, y), x._version
    assert embedlab.index_add(x, 0, index, y, out=x) is x and x._version > version
    torch.testing.assert_close(x, want)


@pytest.mark.parametrize(
    "call",
    [
        lambda ops: ops.index_select(tensor(3.0), 0, tensor([0])),
        lambda ops: ops.index_select(tensor([1, 2]), 0, tensor(1)),
        lambda ops: ops.index_select(torch.ones(2, 3), 1, tensor([], dtype=torch.long)),
        lambda ops: ops.index_select(torch.ones(2, 0), 0, tensor([1])),
        lambda ops: ops.index_select(
            values(9, 2, 3, 4).to(memory_format=torch.channels_last), 0, tensor([7])
        ),
        lambda ops: ops.index_add(tensor(3.0), -1, tensor([0]), tensor(2.0), alpha=2),
        lambda ops: ops.index_add(torch.ones(2, 3), 0, tensor(1), torch.ones(1, 3)),
        lambda ops: ops.index_add(torch.ones(2), 0, tensor([], dtype=torch.long), torch.ones(0)),
        lambda ops: ops.scatter_add(tensor(3.0), 0, tensor([0, 0]), tensor([1.0, 2, 4])),
        lambda ops: ops.scatter_add(torch.ones(2), 0, tensor(1), tensor([5.0, 6])),
        lambda ops: ops.scatter_add(torch.ones(2), 0, tensor([1]), tensor(5.0)),
        lambda ops: ops.scatter_add(torch.ones(2, 2), 0, tensor([]), torch.ones(3, 2)),
    ],
)
def test_degenerate_shapes(device, call):
    want = call(torch)
    torch.testing.assert_close(call(embedlab), want, check_stride=bool(want.numel()))
    with embedlab.enabled():
        torch.testing.assert_close(call(torch), want, check_stride=bool(want.numel()))


X, I = torch.ones(3, 2), tensor([0, 2])  # noqa: E741


@pytest.mark.parametrize(
    "call",
    [
        lambda ops: ops.index_select(X, 0, I + 1),
        lambda ops: ops.index_select(X, 0, I - 1),
        lambda ops: ops.index_select(X, 2, I),
        lambda ops: ops.index_select(X, 0, I[None]),
        lambda ops: ops.index_select(X, 0, I.float()),
        lambda ops: ops.index_select(X, 0, [0]),
        lambda ops: ops.index_select(X[:0], 0, I),
        lambda ops: ops.index_select(X[0, 0], 0, I * 0),
        lambda ops: ops.index_select(X, 0, I, out=X.double()),
        lambda ops: ops.index_add(X[:, 0], 0, I + 1, X[0]),
        lambda ops: ops.index_add(X, 0, I, X),
        lambda ops: ops.index_add(X, 0, I, X[:2, :1]),
        lambda ops: ops.index_add(X, 0, I, X[0]),
        lambda ops: ops.index_add(X, 0, I, X[:2].double()),
        lambda ops: ops.index_add(X, 0, I, X[:2], alpha=1j),
        lambda ops: ops.index_add(X, 0, I, X[:2], alpha="2"),
        lambda ops: ops.index_add(X, 0, I, X[:2].clone().requires_grad_(), out=X),
        lambda ops: ops.index_add(x := X[:1].expand(3, 2), 0, I, X[1:].clone(), out=x),
        lambda ops: ops.scatter_add(X, 0, I[None] + 1, X),
        lambda ops: ops.scatter_add(X, 0, I, X),
        lambda ops: ops.scatter_add(X, 0, I[None], X[:, :1]),
        lambda ops: ops.scatter_add(X[:, :1], 0, I[None], X),
        lambda ops: ops.scatter_add(X, 0, I[None].short(), X),
        lambda ops: ops.scatter_add(X, 0, I[None], 1.0),
    ],
)
def test_errors_have_stocks_types(call):
    with pytest.raises((IndexError, RuntimeError, TypeError)) as stock:
        call(torch)
    with pytest.raises(stock.type):
        call(embedlab)
    assert X.eq(1).all()


def test_integer_sums_are_refused_with_the_way_out():
    with pytest.raises(NotImplementedError, match=r"Use torch\.index_add"):
        embedlab.index_add(I, 0, I * 0, I)
