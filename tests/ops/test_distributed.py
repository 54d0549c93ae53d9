"""The DDP hook under torchrun, against dense DDP with stock's AdamW."""

import socket
import subprocess
import sys

import pytest
import torch

import embedlab
import embedlab.distributed
from tests.ops import sparse_ranks
from tests.ops.oracles import assert_same_bits


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def ranks(request, tmp_path_factory):
    embedlab.load()
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = [f"--nproc-per-node={request.param}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *flags, sparse_ranks.__file__, folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as torchrun:
        try:
            errors = torchrun.communicate(timeout=240)[1]
        finally:
            torchrun.terminate()  # unlike a kill, this lets it end its ranks
    assert torchrun.returncode == 0, errors
    return [torch.load(folder / f"{rank}.pt") for rank in range(request.param)]


@pytest.mark.parametrize("way", sparse_ranks.WAYS)
def test_every_rank_ends_with_the_same_bits_and_dense_ddps_parameters(ranks, way):
    ours, dense = ranks[0][way]
    torch.testing.assert_close(ours, dense, rtol=0, atol=2e-6)
    for other in ranks[1:]:
        for name, value in other[way][0].items():
            assert_same_bits(value, ours[name])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_the_sum_is_in_rank_order(ranks, dtype):
    expected = sum((rank[dtype][0] / len(ranks)).float() for rank in ranks).to(getattr(torch, dtype))
    for rank in ranks:
        assert_same_bits(rank[dtype][1], expected)


def test_without_the_hook_this_backend_refuses_the_gradient(ranks):
    assert all(sparse_ranks.REFUSAL in rank["unregistered"] for rank in ranks)


def test_convert_leaves_the_tables_that_ddp_has_seen(ranks):
    warning, sparse = ranks[0]["late"]
    assert "items (DDP has fixed its gradient's layout: convert before wrapping)" in warning and not sparse


def test_register_needs_ddp():
    with pytest.raises(TypeError, match="must be DistributedDataParallel, not Embedding"):
        embedlab.distributed.register(torch.nn.Embedding(2, 2))
