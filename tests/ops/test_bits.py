"""The central promise: a result's bits depend on its inputs alone."""

import itertools

import numpy as np
import pytest
import torch

import embedlab
from tests.ops import oracles
from tests.ops.oracles import BF16, F16, F32, FLOATS, INDEX_DTYPES, assert_same_bits, grad, skewed, values

# Bags of one and several chunks, and of one and two levels above them.
EDGES = np.cumsum([0, 0, 1, 63, 64, 65, 0, 128, 4096, 4097, 700, 0]).tolist()


@pytest.fixture
def settings(device, set_threads):
    """Yields each index dtype, at each thread count where threads matter."""

    def each():
        for threads, index_dtype in itertools.product((1, 2, 5) if device == "cpu" else (1,), INDEX_DTYPES):
            set_threads(threads)
            yield index_dtype

    return each


@pytest.mark.parametrize(
    ("dtype", "dim"), [*((d, 20) for d in FLOATS), (F32, 1), (F32, 3), (BF16, 200), (F32, 16), (BF16, 8)]
)
def test_embedding_backward(settings, dtype, dim):
    index, upstream = skewed(300, 10_000), values(10_000, dim, dtype=dtype)
    assert index.bincount().max() > 4096
    weight = values(300, dim, dtype=dtype).requires_grad_()
    want = oracles.ordered_scatter(upstream, index, 300)
    for index_dtype in settings():
        narrow = index.to(index_dtype)
        assert_same_bits(grad(embedlab.embedding(narrow, weight), weight, upstream), want)
        rows = embedlab.gather(weight, 0, narrow[:, None].expand(-1, dim))
        assert_same_bits(grad(rows, weight, upstream), want)
        sparse = grad(embedlab.embedding(narrow, weight, sparse=True, coalesce=True), weight, upstream)
        assert sparse.is_coalesced()
        assert torch.equal(sparse.indices()[0], index.unique())
        assert_same_bits(sparse.values(), want[index.unique().cpu()])


@pytest.mark.parametrize("rows", [2, 700, 3_000_000])
def test_sorts_long_enough_to_go_by_buckets(set_threads, rows):
    index = torch.where(torch.arange(90_000) % 3 == 0, skewed(rows, 90_000), skewed(rows, 90_000, seed=1))
    index[::40] = torch.arange(2250) * 1237 % rows
    weight, upstream = torch.zeros(rows, 2, requires_grad=True), values(90_000, 2)
    want = oracles.ordered_scatter(upstream, index, rows)
    want[padding := int(index[1])] = 0
    for threads in (1, 2, 5):
        set_threads(threads)
        assert_same_bits(grad(embedlab.embedding(index, weight, padding), weight, upstream), want)


@pytest.mark.parametrize(("count", "dim"), [(64, 8), (64, 9), (640, 8)])
def test_one_chunk_keeps_a_negative_zero_and_more_do_not(device, count, dim):
    """A weighted term that underflows is the only way to a sum of -0."""
    index = torch.cat([torch.zeros(count), torch.ones(100)]).long()[None]
    weight, scale = torch.zeros(100, dim, requires_grad=True), torch.full(index.shape, -1e-30)
    out = embedlab.embedding_bag(index, weight, mode="sum", per_sample_weights=scale)
    assert_same_bits(
        grad(out, weight, torch.full_like(out, 1e-30))[0, 0], torch.tensor(-0.0 if count == 64 else 0.0)
    )


def test_the_oracle_notices_another_order():
    terms = oracles.accumulators(values(5000, 8))
    assert (oracles.ordered_sum(terms) != np.add.accumulate(terms)[-1]).any()


@pytest.mark.parametrize("count", [64**3, 64**3 + 1])
@pytest.mark.parametrize(("rows", "dim"), [(1, 9), (200, 8)])
def test_three_levels_of_chunks(set_threads, count, rows, dim):
    index, upstream = torch.zeros(count, dtype=torch.int32), values(count, dim)
    weight, want = values(rows, dim).requires_grad_(), oracles.ordered_scatter(upstream, index, rows)
    for threads in (1, 2, 5):
        set_threads(threads)
        assert_same_bits(grad(embedlab.embedding(index, weight), weight, upstream), want)
        picked = embedlab.gather(weight, 0, index[:, None].repeat(1, dim))
        assert_same_bits(grad(picked, weight, upstream), want)


@pytest.mark.parametrize("option", ["sum", "mean", "weights", "padding", "frequency"])
@pytest.mark.parametrize(
    ("dtype", "dim"), [(F32, 20), (F16, 5), (BF16, 136), (F32, 24), (F16, 16), (F32, 261)]
)
def test_bags(settings, dtype, dim, option):
    index, weight = skewed(150, EDGES[-1]), values(150, dim, dtype=dtype).requires_grad_()
    upstream = values(len(EDGES) - 1, dim, dtype=dtype, seed=1)
    scale = values(EDGES[-1], dtype=dtype, seed=2) if option == "weights" else None
    padding = int(index.bincount().argsort()[-2]) if option == "padding" else None
    mean = option in ("mean", "padding")

    kept = (index != (-1 if padding is None else padding)).cpu().numpy()
    rows = oracles.accumulators(weight)[index.cpu()] * kept[:, None].astype(np.float32)
    weights = None if scale is None else oracles.accumulators(scale)
    bags = [slice(*pair) for pair in itertools.pairwise(EDGES)]
    counts = np.float32([max(kept[bag].sum(), 1) if mean else 1 for bag in bags])
    sums = np.stack([oracles.ordered_sum(rows[b], None if weights is None else weights[b]) for b in bags])
    bag_of = np.repeat(np.arange(len(bags)), np.diff(EDGES))
    weights = (1 / counts)[bag_of] if mean else weights
    want = oracles.ordered_scatter(upstream[bag_of], index, 150, weights, option == "frequency")
    if padding is not None:
        want[padding] = 0

    for index_dtype in settings():
        out = embedlab.embedding_bag(
            index.to(index_dtype),
            weight,
            torch.tensor(EDGES[:-1], dtype=index_dtype),
            mode="mean" if mean else "sum",
            per_sample_weights=scale,
            padding_idx=padding,
            scale_grad_by_freq=option == "frequency",
        )
        assert_same_bits(out, torch.from_numpy(sums / counts[:, None]).to(dtype))
        assert_same_bits(grad(out, weight, upstream), want)


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(
    ("outer", "rows", "count", "inner"),
    [(3, 7, 10_000, 1), (1, 9, 600, 37), (2, 40, 300, 16), (1, 200_000, 10_000, 1), (5, 3000, 80, 3)],
)
def test_gather_backward(settings, dtype, outer, rows, count, inner):
    index, upstream = skewed(rows, outer, count, inner), values(outer, count, inner, dtype=dtype)
    source = values(outer, rows, inner, dtype=dtype).requires_grad_()
    keys = (torch.arange(outer)[:, None, None] * rows + index) * inner + torch.arange(inner)
    want = oracles.ordered_scatter(upstream.view(-1, 1), keys, source.numel()).view(source.shape)
    for index_dtype in settings():
        narrow = index.to(index_dtype)
        out = embedlab.gather(source, 1, narrow)
        assert_same_bits(out, source.flatten()[keys])
        assert_same_bits(grad(out, source, upstream), want)
        sparse = grad(embedlab.gather(source, 1, narrow, sparse_grad=True, coalesce=True), source, upstream)
        assert_same_bits(sparse.values(), want.flatten()[keys.unique().cpu()])
        assert_same_bits(sparse.to_dense(), want)


@pytest.mark.parametrize(("dtype", "dim"), [(F32, 64), (F32, 100), (BF16, 72), (BF16, 77), (F16, 128)])
def test_outputs_large_enough_to_stream(dtype, dim):
    """Small integers make every sum exact, so stock indexing and index_add_ are fair oracles here."""
    count = 14_000_000 // (dim * dtype.itemsize)
    rng = torch.Generator().manual_seed(0)
    index = torch.randint(count, (count,), generator=rng)
    weight = torch.randint(-3, 4, (count, dim), generator=rng, dtype=dtype).requires_grad_()
    rows = weight.detach()[index]
    assert_same_bits(out := embedlab.embedding(index, weight), rows)
    assert_same_bits(grad(out, weight, rows), torch.zeros_like(rows).index_add_(0, index, rows))
    assert_same_bits(embedlab.embedding_bag(index[:, None], weight), rows)


@pytest.mark.parametrize("dtype", [F32, BF16, torch.float64])
@pytest.mark.parametrize(("dim", "width"), [(0, 1024), (0, 1001), (1, 1024), (1, 1001)])
def test_gathers_large_enough_to_stream(dtype, dim, width):
    rng = torch.Generator().manual_seed(0)
    source = torch.randint(-3, 4, (3200, width), generator=rng, dtype=dtype).requires_grad_()
    index = torch.randint(source.size(dim), source.shape, generator=rng)
    picked = source.detach().gather(dim, index)
    assert_same_bits(out := embedlab.gather(source, dim, index), picked)
    assert_same_bits(grad(out, source, picked), torch.zeros_like(picked).scatter_add_(dim, index, picked))


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("dim", [1, 16])
def test_every_half_precision_value_rounds_as_torch_does(dtype, dim):
    table = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(-1, dim)
    index = torch.arange(len(table))[:, None]
    for factor in (1.0, 0.3, 1.7):
        scale = torch.full(index.shape, factor, dtype=dtype)
        got = embedlab.embedding_bag(index, table, mode="sum", per_sample_weights=scale)
        torch.testing.assert_close(
            got, (table.float() * scale.float()).to(dtype), rtol=0, atol=0, equal_nan=True
        )


@pytest.mark.parametrize("dim", [5, 32, 75, 88])
def test_sample_weight_gradients_follow_the_lane_order(settings, dim):
    index, weight, upstream = skewed(30, 40, 3), values(30, dim), values(40, dim, seed=1)
    rows = oracles.accumulators(weight)[index.cpu().flatten()]
    against = np.repeat(oracles.accumulators(upstream), 3, axis=0)
    lanes = np.zeros((120, 32), np.float32)
    for col in range(dim):
        lanes[:, col % 32] = oracles._fma(rows[:, col], against[:, col], lanes[:, col % 32])
    while lanes.shape[1] > 1:
        lanes = np.add(*np.split(lanes, 2, axis=1))
    for index_dtype in settings():
        scale = torch.ones(40, 3, requires_grad=True)
        out = embedlab.embedding_bag(index.to(index_dtype), weight, mode="sum", per_sample_weights=scale)
        assert_same_bits(grad(out, scale, upstream), torch.from_numpy(lanes).view(40, 3))
