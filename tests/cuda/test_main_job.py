"""The whole CUDA job, through the real commands, on stand-in GPUs. No time here is a measurement."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from dashboard import report
from suites import profiling
from suites.results.cautions import cautions
from suites.results.comparisons import list_comparisons, read_comparison
from tests.compare.helpers import commit, git
from tests.cuda.jobs import BACKWARD, TINY, command, launch, run
from tests.cuda.standin import NAME, OP_S
from tests.dashboard.helpers import text_of
from tests.suite.helpers import ROOT, only_run, start, wait_for
from tests.suite.test_faults import HOLDING

OPS = ["embedding", "embedding_bag", "gather"]


def check_rows(rows):
    """What holds for every run on the stand-in."""
    lacking = rows[(rows.status != "ok") & ~((rows.status == "inexact") & (rows["dtype"] == "bfloat16"))]
    assert (lacking.status == "unsupported").all(), lacking.reason.tolist()
    assert set(zip(lacking.suite, lacking.phase, lacking.impl.str[:5], strict=True)) <= {
        ("embedding_bag", "double_backward", "torch")
    }
    ok = rows[rows.status == "ok"]
    steps = ["time_median_s", "wall_median_s", "peak_bytes", "rel_error", "deterministic_process"]
    assert ok[steps].notna().all(axis=None) and ok.reason.isna().all()
    assert (ok.time_median_s[ok["sparse"] != "returned"] >= OP_S).all()  # so the right GPU's clock was read
    assert set(ok.device_name) == {NAME} and set(ok.other_processes) == {0}
    assert (ok.sm_clock_mhz == 1000 + ok.device.str.removeprefix("cuda:").astype(int)).all()


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    flags = ["--preset=smoke", "--retime=0"]
    return folder / "results", *run(folder, *flags, device="cuda:all", gpus=2, memory_bytes=2**29)


def test_the_smoke_preset_runs_on_two_gpus(smoke):
    _, rows, printed = smoke
    check_rows(rows)
    assert rows.case.nunique() == rows.cases_planned[0] > 60
    assert set(rows.device) == {"cuda:0", "cuda:1"} and (rows.groupby("case").device.nunique() == 1).all()
    assert rows.ddp_drift[rows.suite == "max_norm"].notna().all()
    # The GPUs are idle and their clocks exact. Only a wall time can be rough, since this machine is real.
    assert set(rows.other_processes.dropna()) == set(rows.throttled_samples.dropna()) == {0}
    found = list(cautions(rows))
    assert all(set(caution.rows.clock) == {"wall"} for caution in found)
    assert printed.count("Caution") == len(found)


TWIN = """
import suites, torch
from suites.results import close_races

close_races.MOST_PROCESSES = 2  # which ends the timing, long before a busy machine has used up its share
suites.implementation("twin", "embedding")(torch.nn.functional.embedding)
"""


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_tie_is_timed_again_on_the_gpu_that_had_it(tmp_path, exclusive):
    (tmp_path / "twin.py").write_text(TWIN)
    flags = ["--suite=embedding", "-k", "n200/forward/float32", "--impl=torch,twin", "--plugin=twin.py"]
    rows, _ = run(tmp_path, *TINY, *flags, "--retime=5000%", device="cuda:all", gpus=2, exclusive=exclusive)
    check_rows(rows)
    assert set(rows.processes) == {2} and set(rows.clock) == {"device"}
    assert min(map(min, rows.process_times_s)) >= OP_S


def test_our_bits_are_the_cpus(smoke, tmp_path):
    flags = ["--device=cpu", "--preset=smoke", f"--suite={','.join(OPS)}", "--impl=embedlab,embedlab-sparse"]
    process = start([sys.executable, "-m", "suites.run", *flags, "--retime=0", "--out", tmp_path])
    assert process.communicate() and process.returncode == 0
    cpu = only_run(tmp_path)
    both = cpu.merge(smoke[1], on=["case", "impl", "input_digest", "digest"])
    assert len(both) == len(cpu) > 30


def test_a_copy_to_the_gpu_and_a_training_step_are_judged_by_wall_time(smoke):
    timed = smoke[1][smoke[1].status == "ok"]
    copies, steps = timed[timed.op == "copy"], timed[timed.suite == "training_step"]
    others = timed.drop([*copies.index, *steps.index])
    assert set(copies.clock) == set(steps.clock) == {"wall"} and set(others.clock) == {"device"}
    assert (copies.time_median_s[copies.copy_kind == "pageable"] > 0.01).all()  # the stand-in's staging


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traced")
    np.save(folder / "tokens.npy", (np.arange(900) ** 2 % 61).astype(np.uint16))
    flags = ["--trace=tokens.npy", "--rows=70", "--dim=8", "--lookups=200", "-k", "/backward/float32/int64"]
    return folder / "results", run(
        folder, *flags, f"--suite={','.join(OPS)}", "--impl=torch,embedlab", "--profile"
    )[0]


def test_a_trace_is_profiled(traced):
    folder, rows = traced
    check_rows(rows)
    assert list(rows.suite.unique()) == OPS
    for row in rows[rows["sparse"].isna()].itertuples():
        kernels, memory, _ = profiling.read(folder / row.profile_path)
        assert kernels.self_time_s[kernels.kind == "kernel"].sum() == pytest.approx(row.time_median_s, 0.01)
        assert memory["bytes"].max() >= row.output_bytes


@pytest.mark.parametrize("fixture", ["smoke", "traced"])
def test_the_dashboard_shows_it(fixture, request, tmp_path):
    folder = request.getfixturevalue(fixture)[0]
    assert report.main([str(folder), "--out", str(tmp_path / "report.html")]) == 0
    text = text_of((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert NAME in text and "cannot be read" not in text
    assert ("The Perfetto traces are in" in text) == (fixture == "traced")


def test_resume(tmp_path):
    (tmp_path / "plugin.py").write_text(HOLDING)
    (tmp_path / "hold").touch()
    flags = [*TINY, "--device=cuda", "--suite=embedding", "-k", "forward", "--plugin=plugin.py", "--retime=0"]
    process = launch(tmp_path, "suites.run", *flags)
    try:
        wait_for((tmp_path / "holding").exists, process)
    finally:
        process.send_signal(signal.SIGINT)
    assert process.communicate() and process.returncode == 130
    before = only_run(tmp_path / "results")
    (tmp_path / "hold").unlink()
    code, output = command(tmp_path, "suites.run", "--resume")
    assert code == 0, output
    after = only_run(tmp_path / "results")
    check_rows(after)
    assert len(after) == 2 * len(before) == 6 and after.wall_median_s[0] == before.wall_median_s[0]


SLOWER = """
import torch
_embedding = embedding

def embedding(indices, weight, **options):
    if indices.dtype == torch.int32:
        torch.cuda._sleep(15_000)
    return _embedding(indices, weight, **options)
"""


def test_a_comparison_reads_the_gpus_clock(tmp_path):
    shutil.copytree(ROOT / "kernels/embedlab", tmp_path / "kernels/embedlab")
    git(tmp_path, "init")
    commit(tmp_path, "base")
    with (tmp_path / "kernels/embedlab/__init__.py").open("a") as package:
        package.write(SLOWER)
    flags = [*TINY, "--device=cuda", "--suite=embedding", "-k", "forward"]
    code, output = command(tmp_path, "suites.compare", "base", *flags)
    assert code == 1, output
    table = read_comparison(*list_comparisons(tmp_path / "results"))
    assert table.verdict.tolist() == ["slower", "same"] and table.case[0].endswith("int32")
    assert table.ratio.tolist() == pytest.approx([2, 1], abs=0.01)
    assert set(table.head_device_name) == {NAME}


# name: (file in suites/, right, wrong)
FAULTS = {
    "numpy on the device": ("engine/bits.py", ".cpu().numpy()", ".numpy()"),
    "indices on the host": ("inputs/seeded.py", "index_dtype), device=device)", "index_dtype))"),
    "another gpu's clock": ("devices/cuda.py", "torch.cuda.set_device(self.name)", "pass"),
    "nvml by number": (
        "devices/nvml.py",
        '"nvmlDeviceGetHandleByUUID", name',
        '"nvmlDeviceGetHandleByIndex", 1',
    ),
    "an event read too early": ("devices/cuda.py", "stop.synchronize()", "pass"),
}


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_planted_device_fault_fails_the_job(tmp_path, fault):
    shutil.copytree(ROOT / "suites", tmp_path / "suites")  # the command imports the current folder's

    def job():
        check_rows(run(tmp_path, *TINY, *BACKWARD, device="cuda:1", gpus=2)[0])

    if fault is None:
        return job()
    name, right, wrong = FAULTS[fault]
    source = tmp_path / "suites" / name
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    with pytest.raises(AssertionError):
        job()


def test_the_product_cannot_reach_the_stand_in():
    found = subprocess.run(
        ["grep", "-rIilE", r"stand-?in\b|emulat", "--include=*.py", "kernels", "suites", "dashboard"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (found.returncode, found.stdout) == (1, "")
