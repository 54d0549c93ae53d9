"""Elementwise gradients that go by tiles or by lines, and the max bags that lead to them."""

import itertools

import numpy as np
import pytest
import torch

import embedlab
from tests.ops import oracles
from tests.ops.oracles import BF16, F16, F32, F64, INDEX_DTYPES, assert_same_bits, grad, skewed, values


def mixed(rows, *shape):
    """Skewed enough for two levels of chunks, with some picks spread evenly, both ends included."""
    index = skewed(rows, *shape)
    index.view(-1)[::37] = torch.linspace(0, rows - 1, len(index.view(-1)[::37])).long()
    return index


@pytest.mark.parametrize("dtype", [F32, BF16, F16, F64])
@pytest.mark.parametrize(
    ("outer", "rows", "count", "inner"),
    [
        *[(1, 2**18, 40_000, 1), (2, 300_001, 20_001, 1), (1, 90_001, 14_000, 3), (3, 70_000, 700, 19)],
        *[(3001, 64, 8, 1), (70_001, 61, 2, 1), (7, 2047, 64, 1), (900, 1, 64, 1)],  # short lines
    ],
)
def test_gather_backward(set_threads, dtype, outer, rows, count, inner):
    index, upstream = mixed(rows, outer, count, inner), values(outer, count, inner, dtype=dtype)
    source = torch.zeros(outer, rows, inner, dtype=dtype, requires_grad=True)
    keys = (torch.arange(outer)[:, None, None] * rows + index) * inner + torch.arange(inner)
    want = oracles.ordered_scatter(upstream.view(-1, 1), keys, source.numel()).view(source.shape)
    for threads, index_dtype in itertools.product((1, 2, 5), INDEX_DTYPES):
        set_threads(threads)
        assert_same_bits(grad(embedlab.gather(source, 1, index.to(index_dtype)), source, upstream), want)
    reversed_index, reversed_upstream = (
        t.permute(2, 1, 0).contiguous().permute(2, 1, 0) for t in (index, upstream)
    )
    assert_same_bits(grad(embedlab.gather(source, 1, reversed_index), source, reversed_upstream), want)


@pytest.mark.parametrize("bad", [-1, 2**18])
def test_a_bad_index_is_an_error(bad):
    index = mixed(2**18, 40_000)
    index[30_000] = bad
    with pytest.raises((IndexError, RuntimeError), match=str(bad)):
        torch.ops.embedlab.scatter(values(40_000), 0, index, [2**18], 0)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("dtype", "rows", "dim", "bags"),
    [(F32, 2**16, 16, 3000), (BF16, 100_003, 77, 900), (F32, 12_001, 300, 200), (F16, 9000, 1024, 60)],
)
def test_max_bags(set_threads, dtype, rows, dim, bags, padded):
    sizes = np.resize([3, 0, 9, 1, 0, 5, 70, 2], bags)
    edges = np.cumsum([0, *sizes])
    index, upstream = mixed(rows, int(edges[-1])), values(bags, dim, dtype=dtype, seed=1)
    weight = values(rows, dim, dtype=dtype).requires_grad_()
    padding = int(index.bincount().argsort()[-2]) if padded else None

    winners = torch.full((bags, dim), rows)  # an empty bag names a row of zeros past the table
    table = torch.cat([weight.detach(), torch.zeros(1, dim, dtype=dtype)])
    for bag, (begin, end) in enumerate(itertools.pairwise(edges)):
        if len(kept := index[begin:end][index[begin:end] != (-1 if padding is None else padding)]):
            winners[bag] = kept[oracles.accumulators(table[kept]).argmax(axis=0)]
    keys = winners * dim + torch.arange(dim)
    used, ranks = keys.unique(return_inverse=True)
    want = torch.zeros_like(table)
    want.view(-1)[used] = oracles.ordered_scatter(upstream.view(-1, 1), ranks, len(used)).view(-1)

    for threads in (1, 2, 5):
        set_threads(threads)
        for given in (weight.detach(), weight):  # only the second tracks its winners
            out = embedlab.embedding_bag(
                index, given, torch.tensor(edges[:-1]), mode="max", padding_idx=padding
            )
            assert_same_bits(out, table.view(-1)[keys])
        assert_same_bits(grad(out, weight, upstream), want[:-1])
