"""Reductions, assignments and several indices under embedlab.enable(). Each element is checked against a
loop over its terms in source order."""

from functools import partial

import numpy as np
import pytest
import torch

import embedlab
from tests.ops.oracles import (
    BF16,
    F16,
    F32,
    F64,
    accumulators,
    assert_same_bits,
    ordered_sum,
    repeated,
    skewed,
    values,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*(index_reduce|reduce argument)")


@pytest.fixture(autouse=True)
def fresh_counts():
    embedlab.coverage(reset=True)


def served(op, call):
    """The result, which our kernels must have made."""
    embedlab.coverage(reset=True)
    with embedlab.enabled():
        result = call()
    calls = embedlab.coverage()[op]
    assert calls.ours > 0 and calls.stock == 0, calls
    return result


def reduced(base, places, terms, reduce, include_self=True):
    """`places` has the flat position in `base` of each term."""
    out, places, terms = (
        accumulators(base).flatten(),
        places.cpu().numpy().ravel(),
        accumulators(terms).ravel(),
    )
    for place in np.unique(places):
        mine = terms[places == place]
        if reduce == "assign":
            out[place] = mine[-1]
        elif reduce in ("amax", "amin"):
            out[place] = getattr(np, reduce)(np.append(mine, out[place]) if include_self else mine)
        else:
            total = ordered_sum(mine) + out[place] if include_self else ordered_sum(mine)
            out[place] = total / out.dtype.type(len(mine) + include_self) if reduce == "mean" else total
    return torch.from_numpy(out).view(base.shape).to(base.dtype)


def positions(base):
    return torch.arange(base.numel()).view(base.shape)


SHAPES = [((9,), 0), ((9, 20), 0), ((9, 3), 0), ((3, 9), 1), ((2, 9, 3), 1)]


def operands(shape, dim, dtype):
    picked = [300 if axis == dim else size for axis, size in enumerate(shape)]
    return values(*shape, dtype=dtype), values(*picked, dtype=dtype, seed=1), skewed(shape[dim] - 1, *picked)


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("shape, dim", SHAPES)
@pytest.mark.parametrize("dtype", [F64, F32, BF16], ids=str)
def test_reductions(device, reduce, include_self, shape, dim, dtype):
    base, terms, index = operands(shape, dim, dtype)
    slices = skewed(shape[dim] - 1, 300)
    for picks in (index, repeated(slices, terms, dim)):
        want = reduced(base, positions(base).gather(dim, picks), terms, reduce, include_self)
        for target in (
            base.clone(),
            base.permute(*reversed(range(base.dim())))
            .contiguous()
            .permute(*reversed(range(base.dim())))
            .clone(),
        ):
            served(
                "scatter_reduce",
                lambda t=target, p=picks: t.scatter_reduce_(dim, p, terms, reduce, include_self=include_self),
            )
            assert_same_bits(target, want)
    if reduce != "sum":
        got = served(
            "index_reduce", lambda: base.index_reduce(dim, slices, terms, reduce, include_self=include_self)
        )
        assert_same_bits(got, want)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("shape, dim", [((70_000,), 0), ((3_500, 20), 0), ((5, 14_000), 1)])
@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_a_mean_into_a_few_elements_of_many(device, include_self, shape, dim, dtype):
    base, terms, index = operands(shape, dim, dtype)
    for picks in (index, repeated(skewed(shape[dim], 300), terms, dim)):
        want = reduced(base, positions(base).gather(dim, picks), terms, "mean", include_self)
        for target, mean in ((base, torch.scatter_reduce), (base.clone(), torch.Tensor.scatter_reduce_)):
            got = served(
                "scatter_reduce", partial(mean, target, dim, picks, terms, "mean", include_self=include_self)
            )
            assert_same_bits(got, want)


@pytest.mark.parametrize("dtype", [F64, F32, BF16, torch.float16], ids=str)
def test_extremes_of_every_pair_of_special_values(device, dtype):
    special = torch.tensor([0.0, -0.0, 1, -1, -2, 6e-8, -6e-8, np.inf, -np.inf, np.nan], dtype=dtype)
    old, new = torch.cartesian_prod(special, special).T.contiguous()
    for reduce, keep, loser in (("amax", torch.maximum, -0.0), ("amin", torch.minimum, 0.0)):
        got = served("scatter_reduce", partial(old.scatter_reduce, 0, torch.arange(100), new, reduce))
        torch.testing.assert_close(got, keep(old, new), rtol=0, atol=0, equal_nan=True)
        assert got[1].signbit() == got[10].signbit() != np.signbit(loser)


def test_a_half_precision_mean_divides_the_finished_sum(device):
    base, index, terms = (
        torch.zeros(2, dtype=F16),
        torch.zeros(1000).long(),
        torch.full((1000,), 1000, dtype=F16),
    )
    got = served("scatter_reduce", lambda: base.scatter_reduce(0, index, terms, "mean", include_self=False))
    assert got.tolist() == [1000, 0]


@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
def test_gradients_at_ties_are_stocks(device, reduce, include_self):
    base, terms, index = operands((9, 20), 0, F32)
    inputs = [tensor.clamp(-1, 1).round().requires_grad_() for tensor in (base, terms)]

    def gradients():
        out = inputs[0].scatter_reduce(0, index, inputs[1], reduce, include_self=include_self)
        return torch.autograd.grad(out, inputs, base)

    for pair in zip(served("scatter_reduce", gradients), gradients(), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("shape, dim", SHAPES)
@pytest.mark.parametrize("dtype", [F32, BF16, torch.int64, torch.bool, torch.complex128], ids=str)
def test_the_last_assignment_wins(device, shape, dim, dtype):
    base, terms, index = operands(shape, dim, F32)
    base, terms, slices = base.round(), terms.round(), skewed(shape[dim] - 1, 300)
    want = reduced(base, positions(base).gather(dim, index), terms, "assign")
    assert torch.equal(
        served("scatter", lambda: base.to(dtype).scatter(dim, index, terms.to(dtype))).cpu(), want.to(dtype)
    )

    want = reduced(base, positions(base).index_select(dim, slices), terms, "assign").to(dtype)
    base, terms = base.to(dtype), terms.to(dtype)
    assert torch.equal(served("index_copy", lambda: base.index_copy(dim, slices, terms)).cpu(), want)
    served("index_put", lambda: base.__setitem__((*[slice(None)] * dim, slices - shape[dim]), terms))
    assert torch.equal(base.cpu(), want)


@pytest.mark.parametrize("reduce", ["amax", "assign"])
def test_many_short_lines(reduce):
    base, terms, index = values(1_500, 9), values(1_500, 5, seed=1), skewed(9, 1_500, 5)
    call = partial(base.scatter, 1, index, terms)
    if reduce == "amax":
        call = partial(base.scatter_reduce, 1, index, terms, reduce, include_self=False)
    got = served("scatter_reduce" if reduce == "amax" else "scatter", call)
    assert_same_bits(got, reduced(base, positions(base).gather(1, index), terms, reduce, include_self=False))


@pytest.mark.parametrize("shape, dim", [((50, 64), 0), ((50, 3), 0), ((4, 50), 1), ((1, 50, 64), 1)])
@pytest.mark.parametrize("whole_slices", [False, True])
def test_threads_share_out_assignments_and_maxima(shape, dim, whole_slices):
    picked = [20_000 if axis == dim else size for axis, size in enumerate(shape)]
    base, terms = values(*shape), values(*picked, seed=1)
    index = repeated(skewed(50, 20_000), terms, dim) if whole_slices else skewed(50, *picked)

    def results():
        return base.scatter(dim, index, terms), base.scatter_reduce(
            dim, index, terms, "amax", include_self=False
        )

    before = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        want = results()  # stock on one thread goes in source order
        torch.set_num_threads(5)
        got = served("scatter", results)
    finally:
        torch.set_num_threads(before)
    for pair in zip(got, want, strict=True):
        assert_same_bits(*pair)


ALL = slice(None)
LAYOUTS = {
    "contiguous": lambda x: x.clone(),
    "reversed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "sliced": lambda x: torch.zeros(4, 6, 5, 9)[1:, :4, :, 2:8].copy_(x),
    "strided": lambda x: torch.zeros(3, 4, 5, 12)[..., ::2].copy_(x),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pattern", ["ii::", ":ii:", "::ii", "i:i:", ":i:i", "iiii", "i::i"])
def test_several_indices(device, layout, pattern):
    plain = values(3, 4, 5, 6)
    shapes = iter([(150, 1), (2,), (150, 2), ()])
    key = tuple(
        skewed(2 * size, *next(shapes), seed=axis) - size if mark == "i" else ALL
        for axis, (mark, size) in enumerate(zip(pattern, plain.shape, strict=True))
    )
    x, places = LAYOUTS[layout](plain).requires_grad_(), positions(plain)[key]
    got, terms = served("index", lambda: x[key]), values(*places.shape, seed=1)
    assert_same_bits(got, x[key])
    assert got.stride() == x[key].stride()
    [gradient] = served("index_put", lambda: torch.autograd.grad(got, x, terms))
    assert_same_bits(gradient, reduced(torch.zeros_like(plain), places, terms, "sum"))
    x = x.detach()
    served("index_put", lambda: x.__setitem__(key, terms))
    assert_same_bits(x, reduced(plain, places, terms, "assign"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count, shape", [(2, (70,)), (3, (5, 8)), (4, (70,)), (4, ())])
def test_leading_indices_of_one_shape(device, layout, count, shape):
    plain = values(3, 4, 5, 6)
    key = tuple(skewed(2 * size, *shape, seed=size) - size for size in plain.shape[:count])
    key, x = (key[0].int(), *key[1:]), LAYOUTS[layout](plain)
    index = partial(torch.ops.aten.index, x, key)
    got, terms = served("index", index), values(*shape, *plain.shape[count:], seed=1)
    assert_same_bits(got, index())
    assert got.stride() == index().stride()
    served("index_put", lambda: x.index_put_(key, terms, True))
    assert_same_bits(x, reduced(plain, positions(plain)[key], terms, "sum"))


@pytest.mark.parametrize("order", [(3, 0, 1, 2), (0, 3, 1, 2), (0, 1, 2, 3)])
def test_an_axis_of_one_element_orders_the_result_as_in_stock(order):
    x, i = values(5, 6, 4, 1).permute(order), torch.zeros(7, dtype=torch.long)
    for key in ((ALL, i, i), (i, ALL, i), (ALL, i), (i, i)):
        assert served("index", partial(x.__getitem__, key)).stride() == x[key].stride()


@pytest.mark.parametrize(
    "row, column, phrase", [(0, 4, "4 .* dimension 1 with size 4"), (-4, 0, "-4 .* dimension 0")]
)
def test_each_of_several_indices_has_its_own_bounds(row, column, phrase):
    x, key = torch.zeros(3, 4), (torch.tensor([0, row]), torch.tensor([0, column]))
    with embedlab.enabled():
        for call in (
            lambda: x[key],
            lambda: x.index_put_(key, torch.ones(2)),
            lambda: x.index_put_(key, torch.ones(2), True),
        ):
            with pytest.raises(IndexError, match=phrase):
                call()
    assert not x.any()


@pytest.mark.parametrize("transposed", [False, True])
def test_take_and_put(device, transposed):
    base, index, terms = values(5, 7), skewed(70, 20, 30) - 35, values(20, 30, seed=1)
    base = base.T if transposed else base
    for accumulate, reduce in ((True, "sum"), (False, "assign")):
        got = served("put", lambda a=accumulate: base.clone().put_(index, terms.flatten(), a))
        assert_same_bits(got, reduced(base, index % 35, terms, reduce))
    [gradient] = served("put", lambda: torch.autograd.grad(base.requires_grad_().take(index), base, terms))
    assert_same_bits(gradient, reduced(torch.zeros(base.shape), index % 35, terms, "sum"))


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", None])
def test_a_bad_index_changes_nothing(reduce):
    base, index = torch.ones(3, 2), torch.tensor([[0, 1], [2, 3]])
    with embedlab.enabled(), pytest.raises(RuntimeError, match="index 3 is out of bounds"):
        if reduce:
            base.scatter_reduce_(0, index, torch.zeros(2, 2), reduce, include_self=False)
        else:
            base.scatter_(0, index, torch.zeros(2, 2))
    assert base.eq(1).all()


def test_a_product_goes_to_stock_with_its_reason():
    base, index, terms = torch.ones(2), torch.tensor([0, 0]), torch.tensor([2.0, 3.0])
    with embedlab.enabled():
        assert base.scatter_reduce(0, index, terms, "prod").tolist() == [6, 1]
        assert base.index_reduce(0, index, terms, "prod").tolist() == [6, 1]
        assert base.scatter(0, index, terms, reduce="multiply").tolist() == [6, 1]
    reasons = {op: calls.reasons for op, calls in embedlab.coverage().items()}
    assert reasons == {
        op: {"it multiplies its terms": 1} for op in ("scatter_reduce", "index_reduce", "scatter")
    }
