"""Adding into existing values: every spelling, route and layout has the bits of the summation order."""

import mmap
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import tensor

import embedlab
from tests.ops.oracles import (
    BF16,
    F32,
    F64,
    FLOATS,
    INDEX_DTYPES,
    assert_same_bits,
    grad,
    ordered_add,
    repeated,
    skewed,
    values,
)


def under_enable(function):
    def call(*args, **kwargs):
        embedlab.coverage(reset=True)
        with embedlab.enabled():
            result = function(*args, **kwargs)
        served = embedlab.coverage().values()
        assert served and not any(calls.stock for calls in served)
        return result

    return call


def in_place(function):
    return lambda base, *args, **kwargs: function(base, *args, **kwargs, out=base)


def put(base, dim, index, source):
    return torch.ops.aten.index_put_(base, [None] * dim + [index], source, True)


INDEX_ADDS = {
    "ours": embedlab.index_add,
    "ours in place": in_place(embedlab.index_add),
    "index_add": under_enable(torch.index_add),
    "index_add_": under_enable(torch.Tensor.index_add_),
    "out": under_enable(lambda base, *args, **kw: torch.index_add(base, *args, **kw, out=base.new_empty(0))),
}
SCATTER_ADDS = {
    "ours": embedlab.scatter_add,
    "ours in place": in_place(embedlab.scatter_add),
    "scatter_add": under_enable(torch.scatter_add),
    "scatter_add_": under_enable(torch.Tensor.scatter_add_),
    "out": under_enable(in_place(torch.scatter_add)),
}
LAYOUTS = {
    "contiguous": lambda t: t.clone(),
    "reversed axes": lambda t: t.permute(*range(t.dim())[::-1]).contiguous().permute(*range(t.dim())[::-1]),
    "cut rows": lambda t: t.new_zeros(*t.shape[:-1], t.size(-1) + 3)[..., 1:-2].copy_(t),
    "every other": lambda t: t.new_zeros(*(2 * n for n in t.shape))[(slice(None, None, 2),) * t.dim()].copy_(
        t
    ),
}


def existing(*shape, dtype=F32):
    """With some -0, which adding a sum of no terms would turn into +0."""
    base = values(*shape, dtype=dtype, seed=5)
    return base.masked_fill(base.abs() < 0.1, -0.0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 5, 8, 13, 76, 200])
def test_rows_of_every_width(device, dtype, width):
    base, source = existing(40, width, dtype=dtype), values(500, width, dtype=dtype)
    for index_dtype, alpha in zip(INDEX_DTYPES, (1, -0.5 if dtype == F64 else 0.3), strict=True):
        index = skewed(40, 500, dtype=index_dtype)
        want = ordered_add(base, 0, repeated(index, source, 0), source, alpha)
        for add in INDEX_ADDS.values():
            assert_same_bits(add(base.clone(), 0, index, source, alpha=alpha), want)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_slices_along_any_dim_of_any_layout(device, dim, layout):
    base, index, arrange = existing(6, 7, 9), skewed(5, 150), LAYOUTS[layout]
    source = values(*(150 if axis == dim else size for axis, size in enumerate(base.shape)))
    want = ordered_add(base, dim, repeated(index, source, dim), source)
    for add in (*INDEX_ADDS.values(), under_enable(put)):
        assert_same_bits(add(arrange(base), dim, arrange(index), source), want)
        assert_same_bits(add(base.clone(), dim, index, arrange(source)), want)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_elements_from_a_larger_source_into_a_larger_input(device, dim, layout):
    shape = [140 if axis == dim else size for axis, size in enumerate((5, 6, 7))]
    base, index, source = existing(6, 7, 9), skewed(5, *shape), values(*(size + 1 for size in shape))
    want = ordered_add(base, dim, index, source[:-1, :-1, :-1])
    for add in SCATTER_ADDS.values():
        assert_same_bits(add(LAYOUTS[layout](base), dim - 3, index.int(), source), want)


# On the CPU: short lines, strips of one column and of many, tiles, the sort, and a row that threads share.
@pytest.mark.parametrize(
    ("shape", "dim", "extents"),
    [
        ((1_000, 64), 1, (1_000, 8)),
        ((300, 50), 1, (300, 200)),
        ((60, 37), 0, (900, 37)),
        ((400_000,), 0, (150_000,)),
        ((200_000, 3), 0, (40, 3)),
        ((2, 20), 0, (9_000, 1)),
        ((30, 11), 1, (30, 5_000)),  # a copy of the values is kept, in place of a check beforehand
        ((90_000,), 0, (700,)),  # few picks from long lines, of which some repeat for several chunks
        ((40, 2_000), 1, (40, 200)),
        ((9_000, 21), 0, (100, 21)),
        ((300_000,), 0, (20_000,)),
        ((9_000, 3), 0, (300, 1)),  # narrow rows go as elements, or without a sort
        ((9_000, 4), 0, (3_000, 1)),
        ((50, 13), 0, (9_000, 1)),
    ],
)
@pytest.mark.parametrize("dtype", [F32, BF16, F64])
def test_every_route_at_any_thread_count(set_threads, shape, dim, extents, dtype):
    base, index = existing(*shape, dtype=dtype), skewed(shape[dim], *extents)
    index = index.expand(-1, shape[1]) if extents[-1] == 1 else index
    source = values(*index.shape, dtype=dtype)
    want, broken = ordered_add(base, dim, index, source), index.clone()
    broken[(-1,) * index.dim()] = shape[dim]
    for threads in (1, 2, 5):
        set_threads(threads)
        for arrange in (LAYOUTS["contiguous"], LAYOUTS["cut rows"]):
            target = arrange(base)
            with pytest.raises(RuntimeError, match="out of bounds"):
                embedlab.scatter_add(target, dim, broken, source, out=target)
            assert_same_bits(target, base)
            assert_same_bits(embedlab.scatter_add(target, dim, index, source, out=target), want)
        with pytest.raises(RuntimeError, match="out of bounds"):
            embedlab.scatter_add(base, dim, broken, source)


@pytest.mark.parametrize(("lines", "rows", "count"), [(8, 5, 9_000), (11, 3_000, 70), (502, 40, 100)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_lines_that_share_an_index(set_threads, lines, rows, count, dtype):
    base, index, source = (
        existing(lines, rows, dtype=dtype),
        skewed(rows, count),
        values(lines, count, dtype=dtype),
    )
    want = ordered_add(base, 1, repeated(index, source, 1), source, -0.5)
    for threads, arrange in zip((1, 2, 5, 2), LAYOUTS.values(), strict=True):
        set_threads(threads)
        target, picks = arrange(base), arrange(index.int() if threads == 5 else index)
        with pytest.raises(IndexError):
            embedlab.index_add(target, 1, torch.cat([index[1:], tensor([rows])]), source, out=target)
        assert_same_bits(target, base)
        assert_same_bits(embedlab.index_add(target, 1, picks, arrange(source), alpha=-0.5, out=target), want)


@pytest.mark.parametrize("dtype", INDEX_DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bad_index_is_found_wherever_it_lies(dtype, layout):
    base, index = existing(3, 300, 4), skewed(300, 3, 70, 4, dtype=dtype)
    for place, bad in ((0, -1), (63, 300), (64, -(2**31)), (500, 2**31 - 1), (839, 300)):
        broken, target = index.flatten().index_fill(0, tensor(place), bad).view_as(index), base.clone()
        for write in (target.scatter_add_, target.scatter_):
            with embedlab.enabled(), pytest.raises(RuntimeError, match=f"index {bad} is out of bounds"):
                write(1, LAYOUTS[layout](broken), values(3, 70, 4))
        assert_same_bits(target, base)


def test_a_whole_chunk_that_sums_to_zero_still_counts_as_named(device):
    base = torch.full((2, 3), -0.0)
    got = embedlab.scatter_add(base, 1, torch.ones(2, 64, dtype=torch.long), torch.zeros(2, 64))
    assert_same_bits(got, tensor([[-0.0, 0.0, -0.0]] * 2))


def test_the_old_value_joins_the_sum_before_it_is_rounded(device):
    base, source = tensor([-256.0], dtype=BF16), torch.ones(257, dtype=BF16)
    assert embedlab.index_add(base, 0, torch.zeros(257, dtype=torch.long), source).item() == 1


def test_zeros_give_an_embeddings_gradient(device):
    weight, index, upstream = values(30, 12).requires_grad_(), skewed(30, 700), values(700, 12)
    want = grad(embedlab.embedding(index, weight), weight, upstream)
    assert_same_bits(embedlab.index_add(torch.zeros(30, 12), 0, index, upstream), want)


def test_complex_values_and_alpha(device):
    base, source = (torch.view_as_complex(values(n, 3, 2, dtype=F64)) for n in (4, 9))
    index = skewed(4, 9)
    for alpha in (1, 2.5, 1 - 2j):
        want = torch.index_add(base, 0, index, source.conj(), alpha=alpha)
        for add in INDEX_ADDS.values():
            torch.testing.assert_close(add(base.clone(), 0, index, source.conj(), alpha=alpha), want)


def test_a_source_that_shares_the_inputs_storage_is_read_first(device):
    both = tensor([[1.0, 2], [10, 20], [100, 200]])
    INDEX_ADDS["ours in place"](both[:, 0], 0, tensor([1, 2, 0]), both[:, 0])
    assert both.tolist() == [[101, 2], [11, 20], [110, 200]]


def test_unnamed_rows_are_neither_read_nor_written():
    """Each row is a page, and only the named ones may be touched at all."""
    program = """
import ctypes, mmap, torch, embedlab
memory = mmap.mmap(-1, 64 * mmap.PAGESIZE)
table = torch.frombuffer(memory, dtype=torch.float32).view(64, -1)
for row in set(range(64)) - {3, 40}:
    address = ctypes.c_void_p(table[row].data_ptr())
    assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
index = torch.tensor([3, 40] * 50)
source = torch.ones(100, table.size(1))
embedlab.index_add(table, 0, index, source, out=table)
with embedlab.enabled():
    table.index_add_(0, index, source)
    table.index_put_((index,), source, accumulate=True)
    table.scatter_add_(0, index[:, None].repeat(1, table.size(1)), source)
print(int(table[3].sum() + table[40].sum()))
"""
    embedlab.load()
    assert int(subprocess.check_output([sys.executable, "-c", program])) == 400 * mmap.PAGESIZE // 4


def test_the_oracle_is_an_ordinary_sum():
    base, index, source = values(4, 3, dtype=F64), skewed(4, 200, 3), values(200, 3, dtype=F64)
    want = base.numpy().copy()
    np.add.at(want, (index.numpy(), np.arange(3)), 2 * source.numpy())
    torch.testing.assert_close(ordered_add(base, 0, index, source, 2), torch.from_numpy(want))
