"""EmbeddingBagCollection against separate bags."""

import copy

import pytest
import torch
from torch import nn

import embedlab
from embedlab import EmbeddingBagCollection
from tests.ops.oracles import BF16, F32, INDEX_DTYPES, assert_same_bits, skewed, values

ROWS = [7, 300, 1, 40]


def stock_bags(mode="sum", dtype=F32, dim=12, **options):
    tables = (values(rows, dim, dtype=dtype, seed=rows) for rows in ROWS)
    return [nn.EmbeddingBag.from_pretrained(table, freeze=False, mode=mode, **options) for table in tables]


def lookups(batch=9, dtype=torch.int64):
    """Ragged bags, with empty ones and one of several chunks."""
    sizes = torch.tensor(
        [(0, 1, 3, 150, 0, 2, 8)[n % 7] for n in range(len(ROWS) * batch)], dtype=torch.int64
    )
    counts = sizes.view(len(ROWS), batch).sum(1).tolist()
    indices = torch.cat([skewed(rows, count, seed=rows) for rows, count in zip(ROWS, counts, strict=True)])
    return indices.to(dtype), torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]).to(dtype)


def separately(bags, indices, offsets, weights=None):
    batch, outputs = (len(offsets) - 1) // len(bags), []
    for number, bag in enumerate(bags):
        edges = offsets[number * batch : (number + 1) * batch + 1]
        part = slice(int(edges[0]), int(edges[-1]))
        outputs.append(bag(indices[part], edges[:-1] - edges[0], None if weights is None else weights[part]))
    return torch.cat(outputs, dim=1)


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(
    ("mode", "weighted", "sparse"),
    [
        ("sum", False, False),
        ("sum", True, False),
        ("mean", False, True),
        ("sum", True, True),
        ("max", False, False),
    ],
)
def test_has_the_bits_of_separate_bags(device, mode, weighted, sparse, dtype, index_dtype):
    bags = embedlab.convert(nn.ModuleList(stock_bags(mode, dtype, sparse=sparse)), coalesce=True)
    collection = EmbeddingBagCollection.from_bags(bags, coalesce=sparse)
    indices, offsets = lookups(dtype=index_dtype)
    weights = [values(len(indices), dtype=dtype).requires_grad_() if weighted else None for _ in range(2)]
    got, want = collection(indices, offsets, weights[0]), separately(bags, indices, offsets, weights[1])
    assert_same_bits(got, want)
    torch.autograd.backward([got, want], [values(*got.shape, dtype=dtype)] * 2)
    assert collection.weight.grad.is_sparse == sparse
    assert_same_bits(
        collection.weight.grad.to_dense(), torch.cat([bag.weight.grad.to_dense() for bag in bags])
    )
    if weighted:
        assert_same_bits(weights[0].grad, weights[1].grad)


def test_many_samples_on_several_threads(set_threads):
    set_threads(5)
    bags, (indices, offsets) = embedlab.convert(nn.ModuleList(stock_bags())), lookups(1001)
    got = EmbeddingBagCollection.from_bags(bags)(indices.int(), offsets)
    assert_same_bits(got, separately(bags, indices, offsets))


def test_no_samples_and_no_indices(device):
    collection, none = EmbeddingBagCollection([3, 0], 4), torch.zeros(0, dtype=torch.int64)
    assert collection(none, torch.tensor([0])).shape == (0, 8)
    assert collection(none, torch.zeros(5, dtype=torch.int64)).tolist() == [[0] * 8] * 2


def test_splits_back_into_stocks_bags():
    bags = stock_bags("mean", sparse=True)
    for got, want in zip(EmbeddingBagCollection.from_bags(bags).to_bags(), bags, strict=True):
        assert (type(got), got.mode, got.sparse, got.weight.requires_grad) == (
            nn.EmbeddingBag,
            "mean",
            True,
            True,
        )
        assert_same_bits(got.weight, want.weight)


@pytest.mark.parametrize(
    ("indices", "offsets", "error", "phrase"),
    [
        ([3, 0], [0, 1, 2], RuntimeError, r"indices\[0\] is 3, .* \[0, 3\) of table 0"),
        ([0, -1], [0, 1, 2], RuntimeError, r"indices\[1\] is -1, .* \[0, 5\) of table 1"),
        ([0, 2**32], [0, 1, 2], RuntimeError, "of table 1"),
        ([0, 0], [0, 1], ValueError, "there are 2 for 2 tables"),
        ([0, 0], [0, 1, 1], RuntimeError, "must end with the number of indices, 2"),
        ([0, 0], [1, 1, 2], RuntimeError, r"offsets\[0\] has to be 0"),
        ([0, 0], [0, 2, 1, 1, 2], RuntimeError, "must not decrease"),
        ([[0, 0]], [0, 1, 2], ValueError, "must be 1-D"),
        ([0.0, 0.0], [0, 1, 2], RuntimeError, "Long, Int"),
    ],
)
def test_bad_lookups_are_named(indices, offsets, error, phrase):
    with pytest.raises(error, match=phrase):
        EmbeddingBagCollection([3, 5], 2)(torch.tensor(indices), torch.tensor(offsets))


@pytest.mark.parametrize(
    ("other", "phrase"),
    [
        (nn.EmbeddingBag(3, 5, mode="sum"), "bag 4 has width 5, but bag 0 has 12"),
        (nn.EmbeddingBag(3, 12), "bag 4 has mode mean"),
        (nn.EmbeddingBag(3, 12, mode="sum", padding_idx=0), "bag 4 has padding_idx"),
        (None, "share their table"),
    ],
)
def test_unlike_bags_are_refused(other, phrase):
    bags = stock_bags()
    with pytest.raises(ValueError, match=phrase):
        EmbeddingBagCollection.from_bags([*bags, other or bags[0]])


@pytest.mark.parametrize(("rows", "dim"), [([5, 3], 2), ([3, 5], 4), ([8], 2)])
def test_a_state_dict_of_other_tables_is_refused(rows, dim):
    collection = EmbeddingBagCollection([3, 5], 2)
    before = copy.deepcopy(collection.state_dict())
    with pytest.raises(RuntimeError, match=r"holds tables of|size mismatch"):
        collection.load_state_dict(EmbeddingBagCollection(rows, dim).state_dict())
    torch.testing.assert_close(collection.state_dict(), before, rtol=0, atol=0)


def test_meta_construction_loading_and_tracing():
    real, args = EmbeddingBagCollection.from_bags(stock_bags()), lookups()
    empty = EmbeddingBagCollection(ROWS, 12, "sum", device="meta").to_empty(device="cpu")
    empty.load_state_dict({"weight": real.weight}, strict=False)
    compiled = torch.compile(real, backend="aot_eager", fullgraph=True)
    for model in (empty, compiled, torch.fx.symbolic_trace(real), torch.export.export(real, args).module()):
        assert_same_bits(model(*args), real(*args))
    assert repr(real) == "EmbeddingBagCollection([7, 300, 1, 40], 12, mode='sum')"


def test_a_move_to_where_it_is_keeps_its_buffers():
    bags = embedlab.EmbeddingBagCollection([3, 4], 2)
    starts = bags.starts
    assert bags.to("cpu").double().starts is starts
