"""What only a GPU can show: graphs, streams, real asserts and tables past 2^32 elements."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import embedlab
from tests.cuda import cases

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

DENSE = [case for case in cases.SMALL if not {"sparse", "sparse_grad"} & set(case.options)]

BAD_CALLS = {
    "embedding(ints(0, 4), table)": "index out of range",
    "embedding(ints(0, -1), table, max_norm=1.0)": "index out of range",
    "embedding_bag(ints(0, 2**40), table, ints(0))": "index out of range",
    "embedding_bag(ints(0, 1, 2), table, ints(0, 2, 1), mode='max')": "offsets must start at 0",
    "embedding_bag(ints(0, 1, 2), table, ints(0, 4))": "offsets must start at 0",
    "gather(table, 1, ints(0, 8)[None])": "index out of range",
}


@pytest.mark.parametrize("case", DENSE, ids=str)
def test_a_captured_graph_follows_new_indices(case):
    problem, graph, stream = cases.Problem(case, "cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    table = problem.table.detach().clone()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        problem.results()
    with torch.cuda.graph(graph, stream=stream):
        captured = problem.results()

    problem.index.copy_(cases.Problem(case, "cuda", seed=1).index)
    problem.table.detach().copy_(table)
    graph.replay()
    replayed = cases.digest(captured)
    problem.table.detach().copy_(table)
    assert replayed == cases.digest(problem.results())


@pytest.mark.parametrize("case", cases.SMALL, ids=str)
def test_work_goes_to_the_current_stream(case):
    expected = cases.digest(cases.Problem(case, "cuda").results())
    problem = cases.Problem(case, "cuda")
    index = problem.index.clone()
    problem.index.zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # a kernel on any other stream would see the zeros
        problem.index.copy_(index)
        assert cases.digest(problem.results()) == expected


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("case", cases.SMALL, ids=str)
def test_a_device_that_is_not_the_current_one(case):
    first, second = (cases.digest(cases.Problem(case, f"cuda:{n}").results()) for n in (0, 1))
    assert first == second


def test_bad_values_assert_on_the_device():
    embedlab.load("cuda")

    def run(call):  # in a process of its own, since an assert ends the CUDA context
        program = (
            "import torch, embedlab\n"
            "table = torch.ones(4, 8, device='cuda')\n"
            "ints = lambda *values: torch.tensor(values, device='cuda')\n"
            f"embedlab.{call}\n"
            "torch.cuda.synchronize()"
        )
        return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)

    with ThreadPoolExecutor() as pool:
        for (call, phrase), done in zip(BAD_CALLS.items(), pool.map(run, BAD_CALLS), strict=True):
            assert "device-side assert" in done.stderr, (call, done.stderr)
            assert f"embedlab: {phrase}" in done.stdout + done.stderr, (call, done.stderr)


@pytest.mark.parametrize("op", ["embedding", "sum", "max", "gather"])
def test_a_table_past_2_to_the_32_elements(op):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("needs 24 GiB of free GPU memory")
    rows, dim = 2**25 + 8, 128
    named = torch.tensor([0, 2**24 + 1, rows - 1], device="cuda")
    picks = torch.arange(300, device="cuda") % 3
    small = torch.randn(3, dim, device="cuda").bfloat16()
    large = torch.zeros(rows, dim, dtype=torch.bfloat16, device="cuda").index_copy_(0, named, small)

    def results(table, index):
        table.requires_grad_()
        if op == "embedding":
            output = embedlab.embedding(index, table)
        elif op == "gather":
            output = embedlab.gather(table, 0, index[:, None].repeat(1, dim))
        else:
            output = embedlab.embedding_bag(index.view(-1, 2), table, mode=op)
        return output.detach(), *torch.autograd.grad(output, table, output.detach())

    output, gradient = results(large, named[picks])
    assert cases.digest([output, gradient[named]]) == cases.digest(results(small, picks))
    assert not gradient.index_fill_(0, named, 0).any()
