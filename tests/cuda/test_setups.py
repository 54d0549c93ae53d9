"""The set-ups that users' GPU machines really have, on the stand-in."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from suites import devices
from suites.catalog import registry
from suites.catalog.ops import reference
from suites.catalog.peers import fbgemm
from suites.devices import host
from suites.devices.cuda import Cuda
from suites.engine import capacity
from suites.model.cases import Case, Request, Workload
from suites.model.errors import UsageError, cause_in
from suites.results.comparisons import list_comparisons, read_comparison
from tests.compare.helpers import commit, git
from tests.cuda.jobs import BACKWARD, TINY, command, run
from tests.cuda.standin.card import cuda_error
from tests.suite.helpers import ROOT

GB = 10**9


def test_tf32_makes_nothing_wrong(tmp_path):
    container = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    flags = [*TINY, "--suite=gradient_penalty", "--impl=torch,embedlab"]
    assert set(run(tmp_path, *flags, variables=container)[0].status) == {"ok"}

    shutil.copytree(ROOT / "suites", tmp_path / "suites")  # and the stand-in does round as TF32 does
    for source in (tmp_path / "suites").rglob("*.py"):
        source.write_text(source.read_text().replace('precision("highest")', 'precision("high")'))
    assert "wrong: embedlab" in command(tmp_path, "suites.run", "--device=cuda", *flags)[1]


@pytest.mark.parametrize(("module", "flags"), [("suites.run", []), ("suites.compare", ["--calibrate"])])
def test_a_start_up_error_gives_its_cause(tmp_path, module, flags):
    cause = "no kernel image is available for execution on the device"
    code, output = command(tmp_path, module, *flags, "--device=cuda", "--preset=smoke", start_error=cause)
    assert code == 2 and cause in output and "--device cpu" in output
    assert "TORCH_USE_CUDA_DSA" not in output


@pytest.mark.parametrize("lead", ["RuntimeError: ", "[rank1]: torch.AcceleratorError: ", "  what():  "])
def test_the_cause_is_found_above_the_boilerplate(lead):
    output = (
        f"ValueError: an earlier one\nTraceback (most recent call last):\n{lead}{cuda_error('the cause')}"
    )
    assert cause_in(output).endswith("CUDA error: the cause")


def test_a_gpu_that_is_too_old(tmp_path):
    code, output = command(tmp_path, "suites.run", "--preset=smoke", capability=(7, 0))
    assert code == 2 and "compute capability 7.0" in output and "--device cpu" in output


def test_rocm(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(devices, "get", devices.get.__wrapped__)
    with pytest.raises(UsageError, match=r"ROCm.*--device cpu"):
        devices.resolve("auto")


STRAYS = """
import suites

@suites.implementation("strays", "embedding")
def strays(indices, weight):
    return weight.index_select(0, indices + len(weight))
"""


def test_a_device_assert_costs_only_its_row(tmp_path):
    (tmp_path / "strays.py").write_text(STRAYS)
    rows, _ = run(tmp_path, *TINY, "--suite=embedding", "-k", "forward", "--plugin=strays.py")
    assert rows.status.tolist() == ["ok", "ok", "crashed"] * 2
    assert rows.reason[2].endswith("device-side assert triggered")


def test_workers_take_turns_on_an_exclusive_gpu(tmp_path):
    flags = [
        "--suite=embedding,max_norm",
        "-k",
        "n200/backward",
        "-k",
        "step",
        "--impl=embedlab",
        "--profile",
    ]
    rows, printed = run(tmp_path, *TINY, *flags, exclusive=True)
    assert rows.status.tolist() == ["ok"] * 3
    assert rows.deterministic_process.all() and rows.profile_path.notna().all()
    assert "busy or unavailable" in rows.reason[2] and "Caution" not in printed  # DDP needs two more


def test_another_process_is_a_caution_and_an_async_allocator_has_no_peak(tmp_path):
    rows, printed = run(tmp_path, *TINY, *BACKWARD, strangers=1, allocator="cudaMallocAsync")
    assert set(rows.other_processes) == {1} and "Another process had the GPU open during 2 rows" in printed
    assert rows.peak_bytes.isna().all() and " 0 B" not in printed


HUNGRY = """
import suites, torch

@suites.implementation("hungry", "embedding", setup=True)
def hungry(inputs):
    indices, weight = inputs.args
    held = torch.empty(2**25, dtype=torch.uint8, device=weight.device)
    return suites.catalog.problem.Call(lambda: (held, weight.index_select(0, indices))[1])
"""


@pytest.mark.parametrize(
    ("flags", "machine", "why"),
    [
        ([], {"exclusive": True}, "one process at a time"),
        (["--rows=600000"], {"memory_bytes": 2**25}, "does not hold both"),
        (["--plugin=hungry.py", "--impl=hungry"], {"memory_bytes": 3 * 2**26}, "does not hold both"),
    ],
    ids=["exclusive", "foreseen", "unforeseen"],
)
def test_sides_that_cannot_share_the_gpu_follow_each_other(tmp_path, flags, machine, why):
    shutil.copytree(ROOT / "kernels/embedlab", tmp_path / "kernels/embedlab")
    (tmp_path / "hungry.py").write_text(HUNGRY)
    git(tmp_path, "init")
    commit(tmp_path, "base")
    case = [*TINY, "--device=cuda", "--suite=embedding", "-k", "forward/float32/int64"]
    code, output = command(tmp_path, "suites.compare", "base", *case, *flags, **machine)
    assert code == 0, output
    (row,) = read_comparison(*list_comparisons(tmp_path / "results")).itertuples()
    assert (row.verdict, row.pairs, row.head_status) == ("same", 16, "ok")
    assert why in " ".join(row.notes)


PLANT = """
import torch
from suites import devices
from suites.catalog import registry
from suites.comparison.calibration import TASKS
from suites.engine.trial import prepare

device = devices.get("cuda:0")
device.open()
registry.load()
for share in (0, 0.05):
    trial = prepare(TASKS[0].case, "embedlab", "cuda:0")
    device.slow_down(trial, share)
    print(device.sample(trial, 1).seconds)
"""


def test_calibration_plants_its_slowdown_on_the_clock_that_the_gate_reads(tmp_path):
    (tmp_path / "plant.py").write_text(PLANT)
    code, output = command(tmp_path, "plant")
    assert code == 0, output
    plain, slowed = map(float, output.split()[:2])
    assert slowed / plain == pytest.approx(1.05, abs=0.001)


def default_cases(memory):
    registry.load()
    return [
        case
        for suite in registry.SUITES.values()
        for case in suite.cases(Request("default", "cuda", None, memory))
    ]


@pytest.mark.parametrize(
    ("card", "large"), [(16, "recsys-medium"), (24, "recsys-large"), (80, "recsys-large")]
)
def test_the_default_preset_fits(card, large):
    gpu, cases = object.__new__(Cuda), default_cases(card * GB)
    gpu.name = "cuda:0"
    free = (card - 3) * GB  # less three contexts, and the temporaries of a check
    assert [case.id for case in cases if capacity.refusal(case, gpu, free, 8 * GB)] == []
    assert {case.workload.name for case in cases if "recsys" in case.id} == {
        large,
        f"{large}-ragged",
        "recsys-large-batch",
    }
    assert any("the host has" in (capacity.refusal(case, gpu, free, GB) or "") for case in cases)


def test_a_gpu_run_needs_no_more_than_its_estimate_and_refuses_what_does(tmp_path):
    load = Workload("load", 40_000, 32, 512)
    registry.load()
    suite, case = registry.SUITES["embedding"], Case("embedding", load, "backward")
    needed = suite.footprint(case) - suite.host_footprint(case)
    flags = ["--preset=smoke", "--rows=40000", "--dim=32", "--lookups=512", "--suite=embedding"]
    flags += ["-k", "n512/backward/float32/int64", "--impl=torch,torch-index-add"]
    assert set(run(tmp_path, *flags, memory_bytes=int(1.1 * needed))[0].status) == {"ok"}
    code, output = command(tmp_path, "suites.run", *flags, memory_bytes=int(0.9 * needed))
    assert code == 2 and "cannot fit in memory" in output


@pytest.mark.parametrize(
    ("membership", "limit", "used"),
    [
        ("0::/job/step", "job/memory.max", "anon"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_jobs_memory_limit_counts_what_it_has_used(tmp_path, monkeypatch, membership, limit, used):
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text("5000\n")
    (tmp_path / limit).with_name("memory.stat").write_text(f"file 3000\n{used} 1000\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "cgroup")
    assert host.available_bytes() == 4000


@pytest.mark.parametrize("width", [6, 2052])
def test_widths_that_fbgemm_lacks_on_a_gpu_are_unsupported(width):
    with pytest.raises(registry.Unsupported, match="multiple of 4, up to 2,048"):
        fbgemm._module(SimpleNamespace(is_cuda=True, shape=(10, width)), "SUM")


def test_the_reference_fetches_a_table_in_blocks(monkeypatch):
    monkeypatch.setattr(reference, "_BLOCK_BYTES", 40)
    table, rows = torch.arange(66.0).view(22, 3).bfloat16(), np.array([[21, 0], [6, 5], [6, 13]])
    assert reference.take(table, rows).tolist() == [
        [[3 * r + c for c in range(3)] for r in pair] for pair in rows
    ]


def test_the_reference_sums_rows_in_blocks(monkeypatch):
    terms = torch.arange(1.0, 67).view(22, 3) * (-1) ** torch.arange(22)[:, None]
    given = np.arange(30) % 4 * 2, 8, np.arange(30) / 4 - 3, terms, np.arange(30) * 7 % 22
    whole = reference.summed_rows(*given)
    monkeypatch.setattr(reference, "_BLOCK_TERMS", 15)
    blocks = reference.summed_rows(*given)
    for name in ("value", "magnitude", "terms"):
        assert getattr(blocks, name).tolist() == getattr(whole, name).tolist()


WATCH = """
import torch
from suites.catalog import registry
from suites.model.cases import Request
from suites.engine import examine as facts
from suites.engine.trial import make_batches
from tests.cuda.standin.tensors import launches

registry.load()
for name in ("embedding", "embedding_bag", "gather"):
    for case in registry.SUITES[name].cases(Request("smoke", "cuda")):
        (inputs,) = make_batches(case, "cuda:0", 1)
        launches.clear()
        with torch.no_grad():
            registry.SUITES[name].reference(inputs)
        print(case.id, *(name for name, _ in launches))
"""


def test_the_ops_references_launch_no_kernel_on_the_gpu(tmp_path):
    (tmp_path / "watch.py").write_text(WATCH)
    code, output = command(tmp_path, "watch")
    assert code == 0, output
    assert len(output.splitlines()) > 30 and "standin::" not in output
