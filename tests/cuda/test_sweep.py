"""The tuning knobs and their sweep, on the emulated kernels."""

import re
from dataclasses import replace
from itertools import count

import pytest
import torch

from embedlab.build.cache import CSRC
from suites import devices
from suites.gpu_check import sweep, tables, tuning
from suites.gpu_check.job import Job, Verdict
from suites.gpu_check.ledger import Wrong
from suites.model.errors import Skipped
from tests.cuda import emulator

pytestmark = pytest.mark.usefixtures("emulated_knobs")
CASES = sweep.cases(80 * 10**9)


@pytest.fixture
def table(tmp_path):
    return tmp_path / "sweep.csv"


@pytest.fixture
def work(table, monkeypatch):
    """The sweep's own cases, shrunk, with the CPU as its GPU."""
    cpu = devices.get("cpu")
    shrunk = [replace(case, workload=replace(case.workload, rows=9, dim=3, lookups=72)) for case in CASES]
    monkeypatch.setattr(sweep, "cases", lambda size: shrunk)
    monkeypatch.setattr(sweep, "_TURNS", 1)
    monkeypatch.setattr(tuning, "BATCHES", ())
    monkeypatch.setattr(cpu, "open", lambda: None)
    monkeypatch.setattr(devices, "get", lambda name: cpu)
    with emulator.serving():
        yield sweep.work(table, "code")


def test_every_case_runs_and_every_knob_keeps_the_bits(work, table):
    for run in work.values():
        run()
    rows = tables.read(table)
    assert len({row["case"] for row in rows}) == len(CASES)
    knobs = set(re.findall(r'\{"(\w+)", &tuning', (CSRC / "cuda/tuning.h").read_text()))
    assert {row["knob"] for row in rows} == knobs
    assert {row["same_bits"] for row in rows} == {"True"}


def test_changed_bits_fail_and_are_recorded(work, table, monkeypatch):
    calls = count()
    monkeypatch.setattr(sweep.Trial, "result", lambda self: (torch.tensor([float(next(calls))]),))
    with pytest.raises(Wrong, match="the bits changed with window=8"):
        work[CASES[0].id]()
    assert {row["same_bits"] for row in tables.read(table)} == {"False"}


def test_a_case_that_does_not_fit_is_skipped(work, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(sweep, "make_batches", too_large)
    with pytest.raises(Skipped, match="does not fit"):
        work[CASES[0].id]()


def test_the_summary_counts_only_this_code_on_this_gpu(table, monkeypatch):
    gpu, lines = devices.get("cpu"), []
    old = {"gpu": gpu.model, "knob": "window", "value": 8, "seconds": 1, "default_seconds": 100}
    tables.append(table, [old])  # as a release without the column `code` wrote it
    tables.append(table, [old | {"code": "new", "gpu": "another"}, old | {"code": "earlier"}])
    tables.append(table, [old | {"code": "new", "default_seconds": seconds} for seconds in (1, 4)])
    monkeypatch.setattr(sweep, "work_through", lambda *_: Verdict.OK)
    sweep.run(Job("sweep", gpu, "new", table.parent, 0, lines.append))
    assert [" ".join(line.split()) for line in lines] == [
        "window=8 2.00x the default's speed (1.00 to 4.00 in 2 cases)"
    ]


def test_another_batch_is_another_build_that_serves_only_for_a_while(monkeypatch):
    installed = []
    monkeypatch.setattr(tuning.cuda, "library", lambda: emulator.library("cuda", []))
    monkeypatch.setattr(tuning, "_path", lambda batch=None: tuning.library(batch).nvcc_flags)
    monkeypatch.setattr(tuning._native, "install_backend", lambda _, flags, symbol: installed.append(flags))
    with tuning.tuned("batch", 4):
        assert installed == [["-DEMBEDLAB_BATCH=4"]]
    assert installed[1:] == [()]


@pytest.mark.parametrize(
    ("name", "value"), [("threads", 48), ("threads", 512), ("window", -1), ("prefetch", 2), ("speed", 1)]
)
def test_tuning_refuses_what_the_kernels_cannot_take(name, value):
    with pytest.raises(ValueError, match=name), tuning.tuned(name, value):
        pass
