"""A flag counts as given even where it names the default."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from suites import results
from suites.cli import arguments, run
from suites.inputs import team
from suites.model.config import CompareConfig, RunConfig
from suites.model.errors import UsageError
from suites.runner import resume, slurm
from suites.runner.journal import Journal


def asked(folder, flags):
    given = arguments.parse(run.parser(), [*flags.split(), f"--out={folder}"])
    return RunConfig(**given), given


def store(folder, flags, finished):
    journal = Journal(folder / "run.parquet", resume.notes(asked(folder, flags)[0]), results.to_table([]))
    names = dict.fromkeys(("run_id", "suite", "case", "impl", "status"), "x")
    journal.add([names | {"cases_planned": 1 if finished else 2, "threads": 2, "allocator": "retained"}])


@pytest.mark.parametrize(
    ("first", "again", "is_that_run"),
    [
        ("--preset=smoke", "--preset=default", False),
        ("--device=cpu", "--device=auto", False),
        ("--preset=smoke", "--preset=smoke --device=auto", True),
        ("", "--preset=default", True),
        ("--preset=default", "", True),
        ("--preset=smoke", "--timeout=300 --executor=local", True),
    ],
)
def test_a_finished_run_stands_only_for_its_own_flags(tmp_path, first, again, is_that_run):
    store(tmp_path, first, finished=True)
    assert bool(resume.find(*asked(tmp_path, f"{again} --resume"))) == is_that_run


@pytest.mark.parametrize("flag", ["--preset=default", "--device=auto", "--seed=0"])
def test_an_unfinished_run_refuses_a_default_that_it_did_not_have(tmp_path, flag):
    store(tmp_path, "--preset=survey --device=cpu --seed=3", finished=False)
    with pytest.raises(UsageError, match=f"another {flag.partition('=')[0]}"):
        resume.find(*asked(tmp_path, f"{flag} --resume"))


def test_an_unfinished_run_takes_the_defaults_that_it_had_and_a_default_timeout(tmp_path):
    store(tmp_path, "--preset=survey --timeout=1", finished=False)
    flags = "--device=auto --seed=0 --threads=2 --allocator=retained --timeout=300 --resume"
    config, given = asked(tmp_path, flags)
    restored = resume.restore(config, given, resume.find(config, given))
    assert (restored.preset, restored.timeout) == ("survey", 300)


def test_a_sweep_refuses_other_flags(tmp_path, monkeypatch, capsys):
    sweep = slurm.Sweep([], ".", 1, {"cpus_per_task": 1}, {"preset": "smoke"})
    (folder := tmp_path / "slurm" / "1").mkdir(parents=True)
    (folder / "sweep.json").write_text(json.dumps(asdict(sweep)))
    monkeypatch.setattr(slurm, "find_spec", bool)
    monkeypatch.setattr(slurm.shutil, "which", bool)
    monkeypatch.setattr(slurm, "_supervise", lambda *_: pytest.fail("it was resumed"))
    assert run.main(["--executor=slurm", "--resume", "--preset=default", f"--out={tmp_path}"]) == 2
    assert "another --preset" in capsys.readouterr().err


def test_a_comparisons_command_keeps_the_preset_that_stopped_a_replay():
    assert "--preset=smoke" in CompareConfig(trace="calls.npz").flags()
    assert "--preset=smoke" not in CompareConfig(trace="calls.npz", replay=True).flags()


def test_a_workload_that_spells_out_a_default_keeps_its_cases():
    plain, spelt = (team.cases({"ops": "embedding"} | more, Path(), print) for more in ({}, {"remap": False}))
    assert plain and spelt == plain
