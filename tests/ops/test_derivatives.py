"""gradcheck and gradgradcheck over the options, in both modes, and derivatives of higher order."""

import itertools

import pytest
import torch
from torch import tensor
from torch.autograd import gradcheck, gradgradcheck

import embedlab
from tests.ops import oracles
from tests.ops.oracles import F64, grad, values

GRADIENTS = [{}, {"algorithm": "index_add"}, {"sparse": True}, {"sparse": True, "coalesce": True}]
INDEX, EDGES = [3, 1, 3, 0, 4, 3, 1], [0, 2, 2, 7]


class DenseGradient(torch.autograd.Function):
    """The identity, whose backward makes a sparse gradient dense for gradcheck."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, upstream):
        return (
            upstream.to_dense(masked_grad=False) if upstream is not None and upstream.is_sparse else upstream
        )

    @staticmethod
    def jvp(ctx, tangent):
        return tangent


def check_numerically(function, *inputs):
    inputs = [x.requires_grad_() for x in inputs]

    def densely(table, *rest):
        return function(DenseGradient.apply(table), *rest)

    assert gradcheck(densely, inputs, check_forward_ad=True, nondet_tol=1e-12)
    assert gradgradcheck(densely, inputs, check_fwd_over_rev=True, nondet_tol=1e-12)


@pytest.mark.parametrize("gradient", GRADIENTS, ids=str)
def test_embedding_and_gather(device, gradient):
    index = tensor(INDEX)
    check_numerically(lambda w: embedlab.embedding(index, w, **gradient), values(5, 2, dtype=F64))
    gradient = {name.replace("sparse", "sparse_grad"): value for name, value in gradient.items()}
    for dim, picks in ((0, index[:3, None].expand(3, 2)), (1, tensor([[1, 1, 0], [0, 0, 0]]))):
        check_numerically(
            lambda x, d=dim, i=picks: embedlab.gather(x, d, i, **gradient), values(4, 2, dtype=F64)
        )


@pytest.mark.parametrize("padding_idx", [None, 1])
@pytest.mark.parametrize(
    ("mode", "gradient"),
    [*itertools.product(("sum", "weights", "mean"), GRADIENTS), *itertools.product(["max"], GRADIENTS[:2])],
    ids=str,
)
def test_bags(device, mode, gradient, padding_idx):
    def bags(weight, scale=None):
        return embedlab.embedding_bag(
            tensor(INDEX),
            weight,
            tensor(EDGES[:-1]),
            mode=mode.replace("weights", "sum"),
            per_sample_weights=scale,
            padding_idx=padding_idx,
            **gradient,
        )

    scale = [values(7, dtype=F64, seed=1)] if mode == "weights" else []
    check_numerically(bags, values(5, 2, dtype=F64), *scale)


@pytest.mark.parametrize("gradient", GRADIENTS, ids=str)
@pytest.mark.parametrize("mode", ["embedding", "weights", "mean"])
def test_padding_and_frequency_hold_to_the_fourth_order(device, mode, gradient):
    """These options make the gradient differ from the true derivative, so gradcheck cannot judge them."""
    index, options = tensor(INDEX), {"padding_idx": 1, "scale_grad_by_freq": True}

    def orders(ours):
        weight, scale = values(5, 2, dtype=F64).requires_grad_(), values(7, dtype=F64).requires_grad_()
        if mode == "embedding":
            out = (
                embedlab.embedding(index, weight, **options, **gradient)
                if ours
                else oracles.embedding(index, weight, **options)
            )
        else:
            bag = {
                "mode": mode.replace("weights", "sum"),
                "per_sample_weights": scale if mode == "weights" else None,
            }
            out = (
                embedlab.embedding_bag(index, weight, tensor(EDGES[:-1]), **bag, **options, **gradient)
                if ours
                else oracles.embedding_bag(index, weight, EDGES, **bag, **options)
            )
        results = [out]
        for _ in range(4):
            loss = sum(part.sin().sum() for part in results[-2:])
            grads = torch.autograd.grad(loss, (weight, scale), create_graph=True, materialize_grads=True)
            results += [g.to_dense(masked_grad=False) if g.is_sparse else g for g in grads]
        return results

    torch.testing.assert_close(orders(True), orders(False))


def test_double_backward_keeps_the_frequency(device):
    weight, upstream = torch.ones(2, 1, requires_grad=True), torch.ones(3, 1, requires_grad=True)
    out = embedlab.embedding(tensor([0, 0, 1]), weight, scale_grad_by_freq=True)
    assert grad(grad(out, weight, upstream, create_graph=True), upstream).flatten().tolist() == [0.5, 0.5, 1]


def test_an_uncoalesced_sparse_upstream_gradient_adds_up(device):
    weight, upstream = torch.ones(3, 1, requires_grad=True), torch.ones(3, 1, requires_grad=True)
    first = grad(
        embedlab.embedding(tensor([2, 0, 2]), weight, sparse=True), weight, upstream, create_graph=True
    )
    direction = torch.sparse_coo_tensor([[2, 0, 2]], [[1.0], [10.0], [100.0]], (3, 1), check_invariants=True)
    assert grad(first, upstream, direction).flatten().tolist() == [101, 10, 101]


@pytest.mark.parametrize("sparse", [False, True])
def test_complex_tables(device, sparse):
    index, weight = tensor(INDEX), torch.view_as_complex(values(5, 2, 2, dtype=F64)).requires_grad_()
    upstream = torch.view_as_complex(values(7, 2, 2, dtype=F64, seed=1))
    want = torch.zeros_like(weight).index_add(0, index, upstream)
    for out in (
        embedlab.embedding(index, weight, sparse=sparse, coalesce=sparse),
        embedlab.gather(weight, 0, index[:, None].repeat(1, 2), sparse_grad=sparse, coalesce=sparse),
    ):
        assert torch.equal(out, weight[index])
        torch.testing.assert_close(grad(out, weight, upstream).to_dense(), want)


def test_indices_changed_before_backward_are_noticed():
    index, weight = tensor([0, 1]), torch.ones(2, 2, requires_grad=True)
    out = embedlab.embedding(index, weight)
    index[0] = 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        grad(out, weight)
