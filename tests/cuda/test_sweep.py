"""The tuning knobs and their sweep, as far as they run without a GPU."""

import re
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import count

import pytest
import torch

from embedlab._build import CSRC
from tests.cuda import backends, sweep


@pytest.fixture
def out(tmp_path):
    return tmp_path / "sweep.csv"


@pytest.fixture
def few_knobs(monkeypatch):
    """Two settings of each of the two backwards, and one of the forward."""
    monkeypatch.setattr(sweep, "KNOBS", {"window": (8, 32), "prefetch": (0,)})


def rehearse(out):
    return sweep.main([str(out), "--emulated"])


def settings(out):
    return [(row["case"], row["knob"], row["value"]) for row in sweep.read_rows(out)]


def test_it_covers_every_knob_and_keeps_the_bits(out):
    assert rehearse(out) == 0
    rows = sweep.read_rows(out)
    knobs = set(re.findall(r'\{"(\w+)", &tuning', (CSRC / "cuda/tuning.h").read_text()))
    assert {row["knob"] for row in rows} == knobs
    assert {(row["gpu"], row["same_bits"]) for row in rows} == {("emulated", "True")}
    assert len({row["default_seconds"] for row in rows}) > len(rows) / 2  # each has its own


def test_every_gpu_case_runs_when_shrunk():
    cases = sweep.gpu_cases()
    assert len({case.id for case in cases}) == len(cases)
    names = {"gpt2", "llm", "narrow", "token-type", "recsys-large", "square", "logits"}
    assert names <= {case.workload.name for case in cases}
    for case in cases:
        work = sweep.work_of(replace(case, workload=replace(case.workload, rows=9, dim=3, lookups=70)), "cpu")
        assert sweep.fingerprint(work) == sweep.fingerprint(work)


def test_other_builds_come_last_and_a_case_that_does_not_fit_is_left_out(monkeypatch, capsys):
    def measure(target, kernels, case, chosen):
        if case.workload.name == "llm":
            raise torch.OutOfMemoryError
        return [(case.workload.name, *setting) for setting in chosen]

    monkeypatch.setattr(backends, "using", nullcontext)
    monkeypatch.setattr(sweep, "measure", measure)
    rows = list(sweep.sweep("cuda", set()))
    assert rows[0][:2] == ("gpt2", "window")
    batches = [knob == "batch" for _, knob, _ in rows]
    assert batches == sorted(batches)
    assert {value for _, knob, value in rows if knob == "batch"} == set(sweep.BATCHES)
    assert "embedding/llm/backward/float32/int64 does not fit" in capsys.readouterr().out


def test_a_fingerprint_sees_a_sign_of_zero_and_a_swap():
    tensors = [[0.0, 1.0, 2.0], [-0.0, 1.0, 2.0], [0.0, 2.0, 1.0]]
    assert len({tuple(sweep.fingerprint(torch.tensor(values).clone)) for values in tensors}) == 3


@pytest.mark.usefixtures("few_knobs")
def test_changed_bits_fail_this_run_and_the_next(out, monkeypatch, capsys):
    calls = count()
    monkeypatch.setattr(sweep, "work_of", lambda *_: lambda: torch.tensor([float(next(calls))]))
    for _ in range(2):
        assert rehearse(out) == 1
        assert "window=8 changed the bits" in capsys.readouterr().out


@pytest.mark.usefixtures("few_knobs")
def test_it_goes_on_from_another_machines_file(out, capsys):
    rehearse(out)
    everything = settings(out)
    lines = out.read_text().replace("emulated", "Other GPU").splitlines(keepends=True)
    kept = "".join(lines[:2])
    out.write_text(kept + lines[2][:-3])  # cut within its last field

    assert rehearse(out) == 0
    assert out.read_text().startswith(kept)
    assert settings(out) == everything
    assert [row["gpu"] for row in sweep.read_rows(out)] == ["Other GPU"] + ["emulated"] * 4
    assert "Other GPU: window=8" in capsys.readouterr().out


@pytest.mark.usefixtures("few_knobs")
def test_each_row_is_written_before_the_next_is_measured(out, monkeypatch, capsys):
    tuned = backends.Kernels.tuned

    @contextmanager
    def interrupted(kernels, knob, value):
        if value == 32:
            assert len(settings(out)) == 1
            raise KeyboardInterrupt
        with tuned(kernels, knob, value):
            yield

    monkeypatch.setattr(backends.Kernels, "tuned", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rehearse(out)
    assert "window=8" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["", "gpu,ca"])
def test_a_file_cut_within_its_header_starts_anew(out, text):
    out.write_text(text)
    sweep.prepare_file(out)
    assert out.read_text() == ",".join(sweep.COLUMNS) + "\n"


def test_another_kind_of_file_is_left_alone(out, capsys):
    out.write_text("name,age\nAda,36")
    with pytest.raises(SystemExit, match="2"):
        rehearse(out)
    assert "Name another file" in capsys.readouterr().err
    assert out.read_text() == "name,age\nAda,36"


@pytest.mark.parametrize(
    ("name", "value"), [("threads", 48), ("threads", 512), ("window", -1), ("prefetch", 2), ("speed", 1)]
)
def test_tuning_refuses_what_the_kernels_cannot_take(name, value):
    with (
        backends.using("emulated") as kernels,
        pytest.raises(ValueError, match=name),
        kernels.tuned(name, value),
    ):
        pass
