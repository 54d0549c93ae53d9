"""What only a GPU can show: its bits, graphs, streams, real asserts and tables past 2^32 elements."""

import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

import embedlab
from suites import devices
from suites.engine import bits
from suites.gpu_check import cases, tuning
from suites.gpu_check.cases import Case
from suites.gpu_check.job import python
from suites.gpu_check.ledger import Work, Wrong
from suites.gpu_check.problem import Problem
from suites.model.errors import Skipped, cause_in

# Each pairs an index dtype with a value of the knob `wide`, which forces the kernels' 64-bit paths.
_WIDTHS = (("int64", 0), ("int32", 1))
_BAD_INDEX, _BAD_OFFSETS = "embedlab: index out of range", "embedlab: offsets must start at 0"
BAD_CALLS = {
    "embedding(ints(0, 4), table)": _BAD_INDEX,
    "embedding(ints(0, -1), table, max_norm=1.0)": _BAD_INDEX,
    "embedding_bag(ints(0, 2**40), table, ints(0))": _BAD_INDEX,
    "embedding_bag(ints(0, 1, 2), table, ints(0, 2, 1), mode='max')": _BAD_OFFSETS,
    "embedding_bag(ints(0, 1, 2), table, ints(0, 4))": _BAD_OFFSETS,
    "gather(table, 1, ints(0, 8)[None])": _BAD_INDEX,
    "index_add(table, 0, ints(0, 1, 2, 4), table)": _BAD_INDEX,
    "EmbeddingBagCollection([1, 3], 8, _weight=table)(ints(1, 0), ints(0, 1, 2))": _BAD_INDEX,
    "aggregate(table, ints(0, 4), ints(0, 1))": _BAD_INDEX,
    "enable(); table[ints(0, 4)]": _BAD_INDEX,
    "enable(); table[ints(0, 1)[:, None], ints(8, 0)]": _BAD_INDEX,
}
BAD_PROGRAM = """import torch, embedlab
table = torch.ones(4, 8, device={device!r})
ints = lambda *values: torch.tensor(values, device=table.device)
embedlab.{call}
table.sum().item()"""


def digests() -> Work:
    return _each(cpu_bits, cases.SMALL)


def sanitized() -> Work:
    return _each(launch, cases.SMALL)


def profiled() -> Work:
    return _each(profile, cases.LARGE)


def tests() -> Work:
    return {
        "asserts": asserts,  # first, while this process has no context to keep others off an exclusive GPU
        **_each(graph, (case for case in cases.SMALL if not case.synchronises)),
        **_each(side_stream, cases.SMALL),
        **{
            f"huge_table {op}": partial(huge_table, op) for op in ("embedding", "sum", "max", "gather", "add")
        },
        **_each(repeats, (case for case in cases.LARGE if not case.atomic)),
        **(_each(second_gpu, cases.SMALL) if torch.cuda.device_count() > 1 else {}),
    }


def _each(check: Callable[[Case], None], listed: Iterable[Case]) -> Work:
    return {f"{check.__name__} {case}": partial(check, case) for case in listed}


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise Wrong(fault)


def _cpu_digest(case: Case) -> str:
    embedlab.load("cpu")
    return Problem(case, "cpu").digest()


def cpu_bits(case: Case) -> None:
    expected = _cpu_digest(case)
    for index_dtype, wide in _WIDTHS:
        with tuning.tuned("wide", wide):
            found = Problem(case, "cuda", index_dtype).digest()
        _require(found == expected, f"with {index_dtype} indices and wide={wide}, the bits are not the CPU's")


def repeats(case: Case) -> None:
    problem = Problem(case, "cuda")
    first = list(bits.parts(problem.results()))
    _require(bits.digest(first) == _cpu_digest(case), "the bits are not the CPU's")
    _require(not any(bits.difference(first, problem.results()) for _ in range(10)), "a repeat has other bits")


def launch(case: Case) -> None:
    """For compute-sanitizer to watch."""
    for index_dtype, wide in _WIDTHS:
        with tuning.tuned("wide", wide):
            Problem(case, "cuda", index_dtype).results()
    torch.cuda.synchronize()  # so that a fault is charged to its own case


def profile(case: Case) -> None:
    """For ncu to measure."""
    problem = Problem(case, "cuda")
    problem.results()
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        problem.results()
        torch.cuda.synchronize()


def graph(case: Case) -> None:
    problem, recording, stream = Problem(case, "cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        problem.results()
    with torch.cuda.graph(recording, stream=stream):
        captured = problem.results()
    problem.index.copy_(Problem(case, "cuda", seed=1).index)
    recording.replay()
    _require(bits.digest(captured) == problem.digest(), "the captured graph does not follow new indices")


def side_stream(case: Case) -> None:
    problem = Problem(case, "cuda")
    expected, index = problem.digest(), problem.index.clone()
    problem.index.zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # a kernel on any other stream would see the zeros
        problem.index.copy_(index)
        _require(problem.digest() == expected, "some work did not go to the current stream")


def second_gpu(case: Case) -> None:
    first, second = (Problem(case, f"cuda:{number}").digest() for number in (0, 1))
    _require(first == second, "a GPU that is not the current one gives other bits")


def asserts() -> None:
    def fault(call: str) -> str | None:  # in a process of its own, since an assert ends the CUDA context
        command = list(map(str, python("-c", BAD_PROGRAM.format(device="cuda", call=call))))
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if "device-side assert" in done.stderr and BAD_CALLS[call] in done.stdout + done.stderr:
            return None
        gave = cause_in(done.stderr) if done.returncode else "no error"
        return f"{call} did not assert {BAD_CALLS[call]!r}, but gave: {gave}"

    with ThreadPoolExecutor(1 if devices.get("cuda:0").exclusive else None) as pool:
        faults = list(filter(None, pool.map(fault, BAD_CALLS)))
    _require(not faults, "\n".join(faults))


def huge_table(op: str, rows: int = 2**25 + 8, dim: int = 128) -> None:
    """Three rows of a huge table must give what a table of those three rows gives."""
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < (needed := 3 * rows * dim * torch.bfloat16.itemsize):
        raise Skipped(f"it needs {needed / 2**30:.0f} GiB of free GPU memory")
    named = torch.tensor([0, rows // 2, rows - 1], device="cuda")
    picks = torch.arange(300, device="cuda") % 3
    small = torch.randn(3, dim, device="cuda").bfloat16()
    large = torch.zeros(rows, dim, dtype=torch.bfloat16, device="cuda").index_copy_(0, named, small)

    def results(table: Tensor, index: Tensor) -> tuple[Tensor, ...]:
        """Any output, and last a tensor of the table's shape."""
        if op == "add":
            return (embedlab.index_add(table, 0, index, small[picks], out=table),)
        table.requires_grad_()
        if op == "embedding":
            output = embedlab.embedding(index, table)
        elif op == "gather":
            output = embedlab.gather(table, 0, index[:, None].repeat(1, dim))
        else:
            output = embedlab.embedding_bag(index.view(-1, 2), table, mode=op)
        return output.detach(), *torch.autograd.grad(output, table, output.detach())

    *outputs, written = results(large, named[picks])
    same = bits.digest([*outputs, written[named]]) == bits.digest(results(small, picks))
    _require(same, "the bits are not those of a small table")
    _require(not written.index_fill_(0, named, 0).any(), "a row that no index names is not zero")
