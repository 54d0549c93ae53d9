"""Stock's behaviour that we keep, and the right values where stock is wrong."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

import embedlab
from tests.ops.oracles import BF16, F16, INDEX_DTYPES, assert_same_bits, grad, skewed, values

MODES = "sum", "mean", "max"


def column(*numbers, dtype=torch.float32):
    return tensor([[n] for n in numbers], dtype=dtype, requires_grad=True)


def lookups(index, weight, **options):
    """Each op, set up to read the rows that a 1-D index names."""
    yield embedlab.embedding(index, weight, **options)
    yield embedlab.embedding_bag(index[:, None], weight, **options)
    options = {name.replace("sparse", "sparse_grad"): value for name, value in options.items()}
    yield embedlab.gather(weight, 0, index[:, None].expand(-1, weight.size(1)), **options)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int16, torch.int64, torch.complex128])
@pytest.mark.parametrize("dim", [0, 1, 3, 24, 64])
def test_copies_serve_any_dtype(device, dtype, dim):
    weight, index = (values(9, dim) * 5).to(dtype), skewed(9, 20)
    assert torch.equal(embedlab.embedding(index, weight), weight[index])
    assert torch.equal(embedlab.embedding(index, weight.t().contiguous().t()), weight[index])
    assert torch.equal(embedlab.gather(weight, 0, index[:, None].repeat(1, dim)), weight[index])


def test_copies_keep_negative_zero(device):
    weight, index = torch.full((2, 9), -0.0), tensor([1, 0])
    assert_same_bits(embedlab.embedding(index, weight), weight)
    assert_same_bits(embedlab.gather(weight, 1, index[:, None].repeat(1, 9)), weight)


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
def test_an_expanded_index_picks_the_rows_it_names(device, index_dtype):
    source = torch.arange(16.0).view(4, 4)
    for out in lookups(tensor([1, 2, 3], dtype=index_dtype), source):
        assert torch.equal(out, source[1:])


@pytest.mark.parametrize(("dtype", "count"), [(BF16, 1000), (F16, 3000)])
def test_half_precision_sums_in_float32(device, dtype, count):
    index, weight = torch.zeros(count, dtype=torch.int64), column(1, dtype=dtype)
    for out in (*lookups(index, weight), embedlab.embedding_bag(index[:, None], weight, mode="max")):
        assert grad(out, weight).item() == count
    assert embedlab.embedding_bag(index[None], weight, mode="sum").item() == count
    assert embedlab.embedding_bag(index[None], weight * 1000, mode="mean").item() == 1000


@pytest.mark.parametrize("dim", [1, 40])
def test_max_ties_and_nans(device, dim):
    weight = tensor([[5.0], [5.0], [math.nan], [-math.inf]]).repeat(1, dim).requires_grad_()
    out = embedlab.embedding_bag(tensor([[1, 0], [0, 2], [2, 0], [3, 3]]), weight, mode="max")
    torch.testing.assert_close(out[:, -1], tensor([5, 5, math.nan, -math.inf]), equal_nan=True)
    upstream = tensor([[1.0], [10], [100], [1000]]).expand(4, dim)
    assert grad(out, weight, upstream)[:, -1].tolist() == [10, 1, 100, 1000]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dim", [1, 16])
def test_padding_never_leaks_a_nan(device, mode, dim):
    weight = tensor([[math.nan], [2.0]]).repeat(1, dim).requires_grad_()
    scale = tensor([[math.inf, 1], [1, math.nan]], requires_grad=True) if mode == "sum" else None
    out = embedlab.embedding_bag(
        tensor([[0, 1], [0, 0]]), weight, mode=mode, padding_idx=0, per_sample_weights=scale
    )
    assert out[:, 0].tolist() == [2, 0]
    upstream = tensor([[1.0], [math.nan]]).expand(2, dim)
    assert grad(out, weight, upstream, retain_graph=True)[:, 0].tolist() == [0, 1]
    if scale is not None:
        assert grad(out, scale, upstream).tolist() == [[0, 2 * dim], [0, 0]]


@pytest.mark.parametrize(("mode", "want"), [("sum", 14), ("mean", 14 / 3), ("max", 8)])
def test_the_tail_joins_the_last_bag(device, mode, want):
    weight = column(1, 2, 4, 8)
    out = embedlab.embedding_bag(
        torch.arange(4), weight, tensor([0, 1, 2]), mode=mode, include_last_offset=True
    )
    assert out.flatten().tolist() == pytest.approx([1, want])
    assert grad(out, weight)[3] > 0


@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"sparse": True, "coalesce": True}], ids=str)
def test_a_table_without_rows(device, options):
    weight, index = torch.ones(0, 3, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    for out in lookups(index, weight, **options):
        assert out.shape == grad(out, weight).shape == (0, 3)
    for mode in MODES:
        out = embedlab.embedding_bag(index, weight, tensor([0, 0]), mode=mode)
        assert out.tolist() == [[0, 0, 0]] * 2
        assert grad(out, weight).shape == (0, 3)


@pytest.mark.parametrize(
    "options", [{}, {"sparse_grad": True}, {"sparse_grad": True, "coalesce": True}], ids=str
)
@pytest.mark.parametrize(
    ("source", "index", "want"), [(7.0, 0, 1), (7.0, [0, 0, 0], 3), ([7.0, 8.0], 1, [0, 1]), ([7.0], [], [0])]
)
def test_gather_mixes_scalars_and_vectors(device, options, source, index, want):
    source, index = tensor(source, requires_grad=True), tensor(index, dtype=torch.int32)
    out = embedlab.gather(source, -1, index, **options)
    assert torch.equal(out, source.flatten()[index])
    assert grad(out, source).to_dense().tolist() == want


def test_an_empty_index_skips_the_dtype_and_rank_checks(device):
    assert embedlab.gather(torch.ones(2, 2), 1, torch.zeros(3, 0, 5)).shape == (3, 0, 5)


def test_gather_into_out():
    out = torch.empty(0)
    assert embedlab.gather(tensor([1.0, 2.0]), 0, tensor([1, 1, 0]), out=out) is out
    assert out.tolist() == [2, 2, 1]


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
def test_sparse_gradients_have_stocks_layout(device, index_dtype):
    index, weight = tensor([[2, 1], [2, 0]]), values(3, 2).requires_grad_()
    for ours, stock in (
        (embedlab.embedding, F.embedding),
        (embedlab.embedding_bag, F.embedding_bag),
    ):
        for padding_idx in (None, 1):
            out = stock(index, weight, padding_idx=padding_idx, sparse=True)
            want = grad(out, weight, upstream := values(*out.shape))
            got = grad(
                ours(index.to(index_dtype), weight, padding_idx=padding_idx, sparse=True), weight, upstream
            )
            assert not got.is_coalesced()
            assert_same_bits(got._indices(), want._indices())
            assert_same_bits(got._values(), want._values())
    want = grad(torch.gather(weight, 0, index, sparse_grad=True), weight, values(2, 2))
    got = grad(embedlab.gather(weight, 0, index.to(index_dtype), sparse_grad=True), weight, values(2, 2))
    assert_same_bits(got._indices(), want._indices())
    assert_same_bits(got._values(), want._values())


@pytest.mark.parametrize("coalesce", [False, True])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
def test_sparse_optimizers_train_as_with_stock(optimizer, coalesce):
    def train(lookup):
        weight = values(6, 3).requires_grad_()
        step = optimizer([weight], lr=0.1)
        for seed in range(3):
            step.zero_grad()
            for part in (0, 10):
                lookup(skewed(6, 8, seed=seed + part), weight).square().sum().backward()
            step.step()
        return weight

    want = train(lambda index, weight: F.embedding(index, weight, sparse=True))
    for op in range(3):
        got = train(lambda i, w, op=op: list(lookups(i, w, sparse=True, coalesce=coalesce))[op])
        torch.testing.assert_close(got, want)


@pytest.mark.parametrize("coalesce", [False, True])
@pytest.mark.parametrize("op", range(3))
def test_sparse_and_dense_gradients_accumulate(op, coalesce):
    weight, index = column(1, 2, 3), tensor([2, 0, 2])
    for sparse in (True, True, False, True):
        list(lookups(index, weight, sparse=sparse, coalesce=sparse and coalesce))[op].sum().backward()
    assert weight.grad.flatten().tolist() == [4, 0, 8]


def test_the_deterministic_flag_admits_sorted_and_refuses_index_add(device):
    weight, index = column(1, 2), tensor([1, 1])

    def outputs(**options):
        return [
            *lookups(index, weight, **options),
            embedlab.embedding_bag(index[:, None], weight, mode="max", **options),
        ]

    torch.use_deterministic_algorithms(True)
    try:
        for out in outputs():
            assert grad(out, weight).flatten().tolist() == [0, 2]
        for out in outputs(algorithm="index_add"):
            with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
                grad(out, weight)
    finally:
        torch.use_deterministic_algorithms(False)


def test_jagged_input():
    index, weight = (
        torch.nested.nested_tensor([tensor([1]), tensor([2, 0])], layout=torch.jagged),
        column(1, 2, 4),
    )
    assert embedlab.embedding_bag(index, weight, mode="sum").flatten().tolist() == [2, 5]
    assert [part.flatten().tolist() for part in embedlab.embedding(index, weight).unbind()] == [[2], [4, 1]]


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
def test_a_table_past_2_31_elements(index_dtype):
    rows = 2**24 + 3
    weight = torch.empty(rows, 128, dtype=BF16)  # only the pages written below are ever touched
    weight[0], weight[-1] = 1, 4
    index = tensor([rows - 1, 0, rows - 1], dtype=index_dtype)
    for out in lookups(index, weight.requires_grad_(), sparse=True, coalesce=True):
        assert out[:, -1].tolist() == [4, 1, 4]
        gradient = grad(out, weight)
        assert gradient.indices()[0].unique().tolist() == [0, rows - 1]
        assert gradient.values().unique().tolist() == [1, 2]
    assert embedlab.embedding_bag(index[None], weight, mode="max")[0, -1] == 4
    assert embedlab.embedding(index, weight, max_norm=1, norm_type=math.inf)[0, -1] == weight[-1, -1] == 1


def test_a_max_bag_with_row_numbers_past_int32():
    weight = torch.empty(2**31 + 2, 1, dtype=BF16)
    weight[0], weight[-1] = 1, 4
    index, flags = tensor([[0, 2**31 + 1]]), embedlab._flags.FLAGS["Argmax"]
    embedlab.load()
    out, argmax = torch.ops.embedlab.pool_max(weight, index, None, None, -1, flags)
    assert (out.item(), argmax.item()) == (4, 2**31 + 1)
