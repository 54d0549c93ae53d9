"""What embedlab.enable() asks of the CUDA kernels, with their source executed on the CPU."""

import ctypes

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

import embedlab
from embedlab import _native
from suites.devices.cpu import Cpu
from tests.cuda import emulator
from tests.ops.oracles import BF16, F32, assert_same_bits, grad, ordered_scatter, skewed, values

emulated = pytest.mark.parametrize("device", ["emulated"], indirect=True)
on_cuda_kernels = pytest.mark.parametrize("device", ["emulated", "cuda"], indirect=True)


def launches():
    """Since the last call."""
    listed = _native.open_library(emulator.library_path()).embedlab_emulated_launches
    listed.restype = ctypes.c_char_p
    return listed().decode().split()


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("shape", [(7, 9000), (3, 2, 9000), (5, 300, 8), (5, 300, 3)], ids=str)
def test_an_index_that_planes_share_has_the_orders_bits(device, shape, dtype):
    dim = shape.index(max(shape))
    source, index = values(*shape, dtype=dtype).requires_grad_(), skewed(shape[dim], 5000)
    with embedlab.enabled():
        out = source[(slice(None),) * dim + (index,)]
        upstream = values(*out.shape, dtype=dtype, seed=1)
        got = grad(out, source, upstream)
    want = ordered_scatter(upstream.movedim(dim, 0).flatten(1), index, shape[dim])
    assert_same_bits(got.movedim(dim, 0).flatten(1), want)


@emulated
def test_the_backward_of_a_last_dim_subscript_takes_little_scratch(device):
    source, index = torch.ones(64, 9000, requires_grad=True), skewed(9000, 9000)
    with embedlab.enabled():
        out = source[..., index]
        upstream = torch.ones_like(out)
        assert Cpu().peak_bytes(lambda: grad(out, source, upstream)) < 1.2 * source.nbytes


@emulated
def test_planes_may_lie_further_apart_than_32_bits_reach(device):
    terms = torch.empty(2**31 + 40, dtype=BF16).as_strided((2, 40), (2**31, 1)).fill_(1)
    assert embedlab.index_add(torch.zeros(2, 2, dtype=BF16), 1, torch.arange(40) % 2, terms).eq(20).all()


@emulated
def test_a_call_past_a_limit_goes_to_stock_and_is_counted(device):
    far_apart = torch.empty(2**31 + 2, dtype=BF16).as_strided((2, 2), (2**31, 1)).fill_(1)
    target, index = torch.zeros(2, 2, dtype=BF16), tensor([[1, 0], [1, 1]])
    with pytest.raises(RuntimeError, match="at most 2147483647"):
        embedlab.scatter_add(target, 0, index, far_apart)
    embedlab.coverage(reset=True)
    with embedlab.enabled():
        assert target.scatter_add_(0, index, far_apart).tolist() == [[0, 1], [2, 1]]
    assert embedlab.coverage()["scatter_add"].reasons == {"the call is past a size limit of our kernels": 1}


@emulated
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("trains", [False, True])
def test_a_bags_forward_adds_one_launch_and_only_for_a_backward(device, mode, trains):
    weight, index, offsets = values(9, 4).requires_grad_(trains), skewed(9, 40), tensor([0, 3, 3, 20])
    launches()
    with embedlab.enabled(), torch.profiler.profile() as profile:
        F.embedding_bag(index, weight, offsets, mode=mode)
    assert launches() == ["pool_max" if mode == "max" else "pool", *["describe_bags"] * trains]
    called = {event.name for event in profile.events() if event.name.startswith("aten::")}
    only_on_a_cpu = {
        "aten::clone",
        "aten::empty_strided",
        "aten::copy_",
        "aten::clamp_min_",
        "aten::to",
        "aten::_to_copy",
    }
    assert all("embedding_bag" in name for name in called - only_on_a_cpu), called


@on_cuda_kernels
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"sparse": True}], ids=str)
@pytest.mark.parametrize(("first", "closing"), [(1, 300), (150, 300), (-4, 300), (0, 999), (0, 7), (2, -1)])
def test_offsets_that_stocks_cuda_kernel_tolerates(device, mode, options, first, closing):
    """It takes the first as 0, and never reads the closing one."""
    if mode == "max" and "sparse" in options:
        options = {}
    found = []
    for ends in ((0, 300), (first, closing)):
        wrt = [values(9, 4).requires_grad_(), values(300).requires_grad_()][: 2 if mode == "sum" else 1]
        offsets, weights = tensor([ends[0], 3, 3, 100, ends[1]]), wrt[1] if mode == "sum" else None
        with embedlab.enabled():
            out = F.embedding_bag(
                skewed(9, 300),
                wrt[0],
                offsets,
                mode=mode,
                per_sample_weights=weights,
                include_last_offset=True,
                **options,
            )
            gradients = torch.autograd.grad(out, wrt, values(4, 4))
        found.append([out, *(each.cpu().to_dense() for each in gradients)])
    for want, got in zip(*found, strict=True):
        assert_same_bits(got, want)


@emulated
def test_offsets_that_no_kernel_of_stocks_tolerates_still_stop_ours(device):
    weight, index = values(9, 4), skewed(9, 10)
    with embedlab.enabled(), pytest.raises(RuntimeError, match="offsets must"):
        F.embedding_bag(index, weight, tensor([0, 5, 4]))
    with pytest.raises(RuntimeError, match="offsets must"):
        embedlab.embedding_bag(index, weight, tensor([1, 5]))
