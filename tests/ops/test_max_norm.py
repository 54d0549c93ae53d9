import math

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

import embedlab
from tests.ops.oracles import F64, FLOATS, assert_same_bits, grad, skewed, values
from tests.ops.ranks import run_ranks


@pytest.mark.parametrize("p", [2, 1, math.inf, -math.inf, 0, 3, 0.5, -1])
@pytest.mark.parametrize(("dtype", "dim"), list(zip(FLOATS, (35, 70, 3, 16), strict=True)))
def test_rescales_each_looked_up_row_once(device, p, dtype, dim):
    weight, index = values(40, dim, dtype=dtype), skewed(40, 150)
    weight[1::2, 0] = 0 if p == 0 else weight[1::2, 0]
    before = weight.double().clone()
    norms = torch.linalg.vector_norm(before, p, dim=1, keepdim=True)
    limit = float(norms.min() + norms.median()) / 2 * 1.001 if p == 0 else float(norms.median()) * 1.001
    rescaled = (norms > limit) & torch.isin(torch.arange(40), index)[:, None]
    assert 0 < rescaled.sum() < len(index.unique())
    out = embedlab.embedding(index, weight, padding_idx=int(index[0]), max_norm=limit, norm_type=p)
    torch.testing.assert_close(
        weight, torch.where(rescaled, before * limit / (norms + 1e-7), before).to(dtype)
    )
    assert_same_bits(weight[~rescaled[:, 0]], before.to(dtype)[~rescaled[:, 0]])
    assert_same_bits(out, weight[index])


@pytest.mark.parametrize("p", [1, 2, math.inf, -math.inf, 0])
def test_a_row_with_nan_is_left_alone(device, p):
    weight = tensor([[9.0, math.nan, 9.0]])
    embedlab.embedding(tensor([0]), weight, max_norm=1.0, norm_type=p)
    assert weight[0, ::2].tolist() == [9, 9]


def test_a_norm_at_the_limit_stays_and_a_huge_one_does_not_overflow(device):
    weight = tensor([[0.6, 0.8], [3e30, 4e30]])
    embedlab.embedding(tensor([0, 1]), weight, max_norm=1.0)
    assert_same_bits(weight[0], tensor([0.6, 0.8]))
    torch.testing.assert_close(weight[1], tensor([0.6, 0.8]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["embedding", "weights", "mean", "max"])
@pytest.mark.parametrize("transposed", [False, True])
def test_not_in_place_has_the_same_bits_and_leaves_the_table(device, dtype, mode, transposed):
    index, table = skewed(30, 6, 70), values(30, 21, dtype=dtype)
    table = table.t().contiguous().t() if transposed else table

    def run(inplace):
        weight, scale = table.clone().requires_grad_(), values(6, 70, dtype=dtype).requires_grad_()
        options = {"max_norm": 6.0, "inplace": inplace, "padding_idx": 2}
        if mode == "weights":
            out = embedlab.embedding_bag(index, weight, mode="sum", per_sample_weights=scale, **options)
        elif mode == "embedding":
            out = embedlab.embedding(index, weight, **options)
        else:
            out = embedlab.embedding_bag(index, weight, mode=mode, **options)
        assert torch.equal(weight, table) != inplace
        assert (weight._version > 0) == inplace
        return out, *torch.autograd.grad(out, (weight, scale), torch.ones_like(out), materialize_grads=True)

    for got, want in zip(run(False), run(True), strict=True):
        assert_same_bits(got, want)


def test_an_earlier_use_of_the_weight_survives_only_when_not_in_place():
    def gradient(lookup, **options):
        weight = tensor([[3.0, 4.0]], dtype=F64, requires_grad=True)
        return grad(
            weight.square().sum() + lookup(tensor([0]), weight, max_norm=1.0, **options).sum(), weight
        )

    for lookup in (F.embedding, embedlab.embedding):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            gradient(lookup)
    assert gradient(embedlab.embedding, inplace=False).tolist() == [[7, 9]]


def test_ddp_replicas_drift_with_stock_and_not_with_ours(tmp_path):
    first, second = run_ranks("max_norm", tmp_path)
    assert (first["stock"] - second["stock"]).abs().max() > 0.1
    assert_same_bits(first["ours"], second["ours"])
    assert not torch.equal(first["ours"], first["initial"])
