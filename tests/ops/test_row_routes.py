"""The CPU sums rows in several ways, chosen by width and size. Each must give the summation order's bits."""

import itertools

import numpy as np
import pytest
import torch

import embedlab
from tests.ops import oracles
from tests.ops.oracles import BF16, F16, F32, F64, FLOATS, INDEX_DTYPES, assert_same_bits, grad, values

# Every size of tile in every kind of vector, rows of several tiles, and rows wide enough to go in groups.
WIDTHS = [*range(1, 20), *range(23, 150, 8), 64, 96, 112, 113, 193, 209, 449, 1024, 2050]
EDGES = np.cumsum([0, 1, 0, 2, 1, 1, 9, 33, 64, 65, 130, 1030, 3]).tolist()


def uniform(rows, count, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(rows, size=count))


def bag_sums(index, table, edges, scale=None):
    rows = oracles.accumulators(table)[index]
    weights = None if scale is None else oracles.accumulators(scale)
    bags = [slice(*pair) for pair in itertools.pairwise(edges)]
    sums = [oracles.ordered_sum(rows[b], None if weights is None else weights[b]) for b in bags]
    return torch.from_numpy(np.stack(sums)).to(table.dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [20, 3000], ids=["cached", "prefetched"])
def test_bags_of_every_width(dtype, rows):
    index, offsets = uniform(rows, EDGES[-1]), torch.tensor(EDGES[:-1])
    scales = [None] if dtype == F64 else [None, values(EDGES[-1], dtype=dtype, seed=1)]
    wide = values(rows, max(WIDTHS), dtype=dtype)
    for scale in scales:
        want = bag_sums(index, wide, EDGES, scale)
        for dim in WIDTHS:
            for table in (wide[:, :dim], wide[:, :dim].contiguous(), wide[:, :dim].T.contiguous().T):
                got = embedlab.embedding_bag(index, table, offsets, mode="sum", per_sample_weights=scale)
                assert_same_bits(got, want[:, :dim])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [9, 400], ids=["narrow ones directly", "sorted"])
def test_adds_of_every_width_add_each_column_once(dtype, rows):
    index, base, terms = (
        uniform(7, 30),
        values(rows, 2050, dtype=dtype),
        values(30, 2050, dtype=dtype, seed=1),
    )
    want = oracles.ordered_add(base, 0, oracles.repeated(index, terms, 0), terms, 2)
    for dim in WIDTHS:
        got = embedlab.index_add(base[:, :dim], 0, index, terms[:, :dim], alpha=2)
        assert_same_bits(got, want[:, :dim])


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("dim", [2, 4, 8, 16, 64])
def test_a_bag_of_one_is_its_row_plus_zero(dtype, dim):
    """Such bags are copied. Beside an empty bag they are summed, and no value may tell the two apart."""
    table = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(-1, dim)
    index = torch.arange(len(table))
    copied = embedlab.embedding_bag(index, table, index, mode="sum")
    summed = embedlab.embedding_bag(index, table, index.repeat_interleave(2), mode="sum")[1::2]
    assert_same_bits(copied, summed)
    assert torch.equal(copied.isnan(), table.isnan())
    assert_same_bits(copied[~table.isnan()], (table + 0)[~table.isnan()])
    assert not copied[copied == 0].signbit().any()


def test_bags_that_average_one_entry_are_not_bags_of_one():
    table = values(300, 8)
    for empty in range(12):
        edges = [*range(empty + 1), empty, *range(empty + 2, 14)]
        got = embedlab.embedding_bag(torch.arange(13), table, torch.tensor(edges[:-1]), mode="sum")
        assert_same_bits(got, bag_sums(torch.arange(13), table, edges))


@pytest.mark.parametrize(("dtype", "dim"), [(F32, 25), (F32, 1001), (BF16, 7), (BF16, 100)])
def test_rows_that_are_streamed_side_by_side(dtype, dim):
    count = 34_000_000 // (dim * dtype.itemsize)
    table = torch.randint(-3, 4, (50, dim), generator=torch.Generator().manual_seed(0), dtype=dtype)
    index = uniform(50, 2 * count).view(count, 2)
    assert_same_bits(embedlab.embedding_bag(index[:, :1], table, mode="sum"), table[index[:, 0]])
    assert_same_bits(
        embedlab.embedding_bag(index, table, mode="sum"), table[index[:, 0]] + table[index[:, 1]]
    )

    weight, upstream = torch.zeros(count, dim, dtype=dtype, requires_grad=True), table[index[:2000, 0]]
    rows = torch.cat([torch.arange(1000) + count // 3, uniform(count, 1000)])
    want = torch.zeros_like(weight).index_add_(0, rows, upstream)
    assert_same_bits(grad(embedlab.embedding(rows, weight), weight, upstream), want)


@pytest.mark.parametrize(
    ("dtype", "rows", "dim"),
    [(F32, 9_000, 32), (BF16, 40_000, 21), (F64, 200, 700), (F32, 53_000, 64), (F16, 170_000, 100)],
)
def test_an_add_that_writes_a_large_output_once(set_threads, dtype, rows, dim):
    """It must have the bits of an add in place. The last two are large enough to go past the cache."""
    base, terms = values(rows, dim, dtype=dtype), values(6_000, dim, dtype=dtype, seed=1)
    base[::3], index = -0.0, uniform(rows, len(terms))
    index[::2] = rows // 2
    original, expanded = base.clone(), oracles.repeated(index, terms, 0)
    for threads in (1, 3):
        set_threads(threads)
        want = base.clone()
        embedlab.index_add(want, 0, index, terms, alpha=0.3, out=want)
        assert_same_bits(embedlab.index_add(base, 0, index, terms, alpha=0.3), want)
        for include_self in (False, True):
            mean = {"reduce": "mean", "include_self": include_self}
            with embedlab.enabled():  # an index for each element takes the route of a GPU
                want = base.scatter_reduce(0, expanded.contiguous(), terms, **mean)
                assert_same_bits(base.scatter_reduce(0, expanded, terms, **mean), want)
                assert_same_bits(base.clone().scatter_reduce_(0, expanded, terms, **mean), want)
    with pytest.raises(IndexError):
        embedlab.index_add(base, 0, index + 1 + rows // 2, terms)
    assert_same_bits(base, original)


@pytest.mark.parametrize("option", ["sum", "mean", "weights", "padding"])
@pytest.mark.parametrize("dtype", [F32, F16, BF16])
@pytest.mark.parametrize("rows", [601, 4001, 130_001], ids=["narrow ones directly", "by tiles", "sorted"])
def test_the_backward_of_narrow_rows(set_threads, dtype, option, rows):
    """Enough lookups of narrow rows, in short runs. One row is hot enough for two levels of chunks."""
    bags, size = 3000, 5
    index = uniform(601, bags * size) * (rows // 601)
    index[::3] = 77
    upstream = values(bags, 128, dtype=dtype)
    scale = values(bags * size, dtype=dtype, seed=1) if option == "weights" else None
    padding = int(index[1]) if option == "padding" else None
    weights = None if scale is None else oracles.accumulators(scale)
    if option == "mean":
        weights = np.full(bags * size, 1 / np.float32(size))
    want = oracles.ordered_scatter(upstream.repeat_interleave(size, 0), index, rows, weights)
    if padding is not None:
        want[padding] = 0
    for dim, threads in itertools.product([*range(1, 10), 15, 16, 17, 32, 40, 128], (1, 2, 3)):
        set_threads(threads)
        weight = torch.zeros(rows, dim, dtype=dtype, requires_grad=True)
        out = embedlab.embedding_bag(
            index.view(bags, size),
            weight,
            mode="mean" if option == "mean" else "sum",
            per_sample_weights=None if scale is None else scale.view(bags, size),
            padding_idx=padding,
        )
        assert_same_bits(grad(out, weight, upstream[:, :dim]), want[:, :dim])


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
def test_a_bad_index_is_found_in_every_lane(index_dtype):
    limits = torch.iinfo(index_dtype)
    wrapping = [2**32 + 1] if index_dtype == torch.int64 else []
    for bad, place in itertools.product([-1, 10, limits.min, limits.max, *wrapping], range(19)):
        index = torch.ones(1, 19, dtype=index_dtype)
        index[0, place] = bad
        with pytest.raises(RuntimeError, match=f"takes value {bad} "):
            embedlab.embedding_bag(index, torch.ones(10, 8))


@pytest.mark.parametrize("place", [1, 32, 33, 49_999, 50_000, 50_001, 99_999])
def test_a_falling_offset_is_found_among_many(place):
    offsets = torch.arange(100_000)
    offsets[place] = place - 2
    with pytest.raises(RuntimeError, match=rf"offsets\[{place}\] is {place - 2}"):
        embedlab.embedding_bag(torch.zeros(100_000, dtype=torch.int64), torch.ones(1, 1), offsets)


@pytest.mark.parametrize("picks", [2, 3, 4, 7, 63, 64])
def test_a_few_picks_from_each_line(picks):
    source, index = values(5000, 11), uniform(11, 5000 * picks).view(5000, picks)
    assert_same_bits(embedlab.gather(source, 1, index), source.gather(1, index))
    index[-1, -1] = 11
    with pytest.raises(RuntimeError, match="index 11 is out of bounds for dimension 1"):
        embedlab.gather(source, 1, index)
