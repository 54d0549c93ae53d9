"""Bad input raises an exception that names the argument, and changes nothing."""
# ruff: noqa: E501  (one case a line reads better than wrapped ones)

import pytest
import torch
from torch import tensor

from embedlab import embedding, embedding_bag, gather
from tests.ops.oracles import INDEX_DTYPES

FLAT, SQUARE, STARTS = tensor([0, 1, 2, 1]), tensor([[0, 1], [2, 1]]), tensor([0, 2])
LIMIT = {"max_norm": 1.0}

REFUSED = [
    (TypeError, "'input'", lambda w: embedding([0], w, **LIMIT)),
    (TypeError, "'weight'", lambda w: embedding(FLAT, None)),
    (NotImplementedError, "'weight'", lambda w: embedding(FLAT, w.to_sparse())),
    (RuntimeError, "'weight' must be 2-D", lambda w: embedding(FLAT, w[0], **LIMIT)),
    (RuntimeError, "input.*Long, Int", lambda w: embedding(FLAT.float(), w, **LIMIT)),
    (RuntimeError, "input.*Long, Int", lambda w: embedding(FLAT.short(), w)),
    (RuntimeError, "weight.*Half", lambda w: embedding(FLAT, w.long(), **LIMIT)),
    (AssertionError, "Padding_idx must be within", lambda w: embedding(FLAT, w, 3, **LIMIT)),
    (AssertionError, "padding_idx", lambda w: embedding(FLAT, w, -4)),
    (TypeError, "'padding_idx'", lambda w: embedding(FLAT, w, 1.0, **LIMIT)),
    (TypeError, "'max_norm'", lambda w: embedding(FLAT, w, max_norm="1")),
    (TypeError, "'norm_type'", lambda w: embedding(FLAT, w, norm_type=None, **LIMIT)),
    (TypeError, "'sparse'", lambda w: embedding(FLAT, w, sparse="no", **LIMIT)),
    (TypeError, "'inplace'", lambda w: embedding(FLAT, w, inplace="no", **LIMIT)),
    (ValueError, "algorithm", lambda w: embedding(FLAT, w, algorithm="fast", **LIMIT)),
    (ValueError, "coalesce", lambda w: embedding(FLAT, w, coalesce=True, **LIMIT)),
    (RuntimeError, "weight.*share memory", lambda w: embedding(FLAT, w[:1].expand(3, 8), **LIMIT)),
    (RuntimeError, "same device.*input", lambda w: embedding(FLAT.to("meta"), w)),
    (ValueError, "weight has to be a 2D", lambda w: embedding_bag(SQUARE, w[0])),
    (ValueError, "input has to be 1D or 2D", lambda w: embedding_bag(SQUARE[None], w, **LIMIT)),
    (ValueError, "offsets has to be None", lambda w: embedding_bag(SQUARE, w, STARTS, **LIMIT)),
    (ValueError, "offsets has to be a 1D", lambda w: embedding_bag(FLAT, w, **LIMIT)),
    (ValueError, "offsets has to be a 1D", lambda w: embedding_bag(FLAT, w, STARTS[None], **LIMIT)),
    (TypeError, "'offsets'", lambda w: embedding_bag(FLAT, w, [0, 2], **LIMIT)),
    (RuntimeError, "offsets.*Long, Int", lambda w: embedding_bag(FLAT, w, STARTS.float(), **LIMIT)),
    (RuntimeError, "offsets start no bag", lambda w: embedding_bag(FLAT, w, STARTS[:0], **LIMIT)),
    (RuntimeError, "offsets start no bag", lambda w: embedding_bag(FLAT, w, STARTS[:1], include_last_offset=True)),
    (RuntimeError, "include_last_offset", lambda w: embedding_bag(FLAT, w, STARTS[:0], include_last_offset=True)),
    (ValueError, "mode", lambda w: embedding_bag(SQUARE, w, mode="min", **LIMIT)),
    (ValueError, "max mode.*sparse", lambda w: embedding_bag(SQUARE, w, mode="max", sparse=True, **LIMIT)),
    (ValueError, "max mode.*frequency", lambda w: embedding_bag(SQUARE, w, mode="max", scale_grad_by_freq=True)),
    (RuntimeError, "padding_idx", lambda w: embedding_bag(SQUARE, w, padding_idx=3, **LIMIT)),
    (RuntimeError, "weight.*Half", lambda w: embedding_bag(SQUARE, w.long())),
    (NotImplementedError, "per_sample_weights", lambda w: embedding_bag(SQUARE, w, per_sample_weights=w[:2, :2], **LIMIT)),
    (ValueError, "per_sample_weights", lambda w: embedding_bag(SQUARE, w, mode="sum", per_sample_weights=w, **LIMIT)),
    (RuntimeError, "per_sample_weights", lambda w: embedding_bag(SQUARE, w, mode="sum", per_sample_weights=SQUARE, **LIMIT)),
    (TypeError, "'dim'", lambda w: gather(w, 0.0, SQUARE)),
    (IndexError, "Dimension out of range", lambda w: gather(w, 2, SQUARE)),
    (TypeError, "'index'", lambda w: gather(w, 0, [[0]])),
    (RuntimeError, "int32/int64 for index", lambda w: gather(w, 0, SQUARE.float())),
    (RuntimeError, "Index tensor must have the same number", lambda w: gather(w, 0, FLAT)),
    (RuntimeError, "Size does not match at dimension 0", lambda w: gather(w, 1, FLAT[:, None])),
    (ValueError, "sparse_grad", lambda w: gather(w, 0, SQUARE, coalesce=True)),
    (RuntimeError, "out tensor", lambda w: gather(w, 0, SQUARE, out=SQUARE.clone())),
]  # fmt: skip


@pytest.fixture
def table():
    weight = torch.full((3, 8), 4.0)
    yield weight
    assert weight._version == 0
    assert (weight == 4).all()


@pytest.mark.parametrize(("error", "phrase", "call"), REFUSED, ids=[row[1] for row in REFUSED])
def test_refused_arguments(table, error, phrase, call):
    with pytest.raises(error, match=phrase):
        call(table)


@pytest.mark.parametrize("index_dtype", INDEX_DTYPES)
@pytest.mark.parametrize("bad", [-1, 3, -(2**31), 2**31 - 1, 2**32, -(2**63)])
@pytest.mark.parametrize("count", [2, 60_000])
def test_an_index_out_of_range(table, index_dtype, bad, count):
    index = torch.zeros(count, dtype=index_dtype)
    index[-1] = max(torch.iinfo(index_dtype).min, min(bad, torch.iinfo(index_dtype).max))
    for weight in (table, table[:, :1], table[:, ::2], table[:, :0]):
        for options in ({}, {"padding_idx": 1}, LIMIT, {**LIMIT, "inplace": False}):
            with pytest.raises(IndexError, match="index out of range in self: input"):
                embedding(index, weight, **options)
            for mode in ("sum", "mean", "max"):
                with pytest.raises(RuntimeError, match="input takes value"):
                    embedding_bag(index[None], weight, mode=mode, **options)
    for source, dim, picks in (
        (table, 0, index[:, None].expand(-1, 8)),
        (table, 0, index[:, None].repeat(1, 8)),
        (table, 0, index[:, None]),
        (table.t(), 1, index[None]),
        (table.t(), 1, index[-1:].expand(8, 1)),
    ):
        with pytest.raises(RuntimeError, match=f"out of bounds for dimension {dim} with size 3"):
            gather(source, dim, picks)


def test_any_index_is_out_of_range_without_rows(table):
    with pytest.raises(IndexError):
        embedding(FLAT, table[:0])
    for mode in ("sum", "max"):
        with pytest.raises(RuntimeError, match="valid range"):
            embedding_bag(SQUARE, table[:0], mode=mode)
    with pytest.raises(RuntimeError, match="out of bounds"):
        gather(table[:0], 0, SQUARE)


@pytest.mark.parametrize(
    "options", [{}, {"algorithm": "index_add"}, {"sparse": True, "coalesce": True}], ids=str
)
def test_backward_checks_indices_that_changed_unseen(table, options):
    weight, index = table.clone().requires_grad_(), SQUARE.clone()
    outputs = [embedding(index, weight, **options), embedding_bag(index, weight, **options)]
    outputs.append(
        gather(weight, 0, index, **{k.replace("sparse", "sparse_grad"): v for k, v in options.items()})
    )
    index.numpy()[1, 1] = 10**9
    for out in outputs:
        with pytest.raises((IndexError, RuntimeError), match="1000000000"):
            out.sum().backward()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("offsets", [[1, 2], [0, 5], [0, 3, 1], [0, -1, 3], [0, 9, 4]])
def test_malformed_offsets(table, mode, last, offsets):
    for options in ({}, LIMIT):
        with pytest.raises(RuntimeError, match=r"offsets\["):
            embedding_bag(FLAT, table, tensor(offsets), mode=mode, include_last_offset=last, **options)


def test_vmap_keeps_each_tables_bounds_and_refuses_before_rescaling(table):
    tables, index = table.view(2, 3, 4), tensor([[0], [3]])
    for call in (embedding, lambda i, w: embedding(i, w, **LIMIT), lambda i, w: gather(w, 0, i[None])):
        for picks in (index, index.flip(0)):
            with pytest.raises((IndexError, RuntimeError), match="out of"):
                torch.vmap(call)(picks, tables)
