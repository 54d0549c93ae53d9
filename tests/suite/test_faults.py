"""Nothing measured is lost. Each fault here really happens."""

import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pandas as pd
import psutil
import pytest

from suites import store
from suites.run import main
from tests.suite.helpers import COMMAND, SMALL, is_gone, only_run, start, wait_for

# Holds the second case, with a child process of its own, for as long as the file `hold` exists.
HOLDING = """
import pathlib, subprocess, torch, suites

@suites.implementation("holds", "embedding")
def holds(indices, weight):
    here = pathlib.Path(__file__).parent
    if indices.dtype == torch.int32 and (here / "hold").exists():
        child = subprocess.Popen(["sleep", "3600"])
        (here / "holding").touch()
        child.wait()
    return torch.nn.functional.embedding(indices, weight)
"""
TWO_CASES = [*SMALL, "--suite=embedding", "-k", "small/forward"]


def held_run(folder):
    """A run that has finished one case and is stuck in the next, and every process that it started."""
    (folder / "plugin.py").write_text(HOLDING)
    (folder / "hold").touch()
    flags = [*TWO_CASES, "--impl=holds", "--plugin=plugin.py"]
    process = start([*COMMAND, *flags], folder, start_new_session=True)
    try:
        wait_for((folder / "holding").exists, process)
    except BaseException:
        process.kill()
        raise
    return process, psutil.Process(process.pid).children(recursive=True)


def test_ctrl_c(tmp_path, capsys):
    process, children = held_run(tmp_path)
    try:
        assert main(["--resume", "--out", str(tmp_path / "results")]) == 2
        assert "still writing" in capsys.readouterr().err
    finally:
        os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 130
    assert "--resume" in errors and "Traceback" not in errors
    wait_for(lambda: all(map(is_gone, children)), seconds=30)
    assert pd.read_parquet(tmp_path / "results").status.tolist() == ["ok"]
    assert len(list((tmp_path / "results").iterdir())) == 1


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    process, children = held_run(folder)
    process.kill()
    process.communicate()
    (folder / "hold").unlink()
    return folder, children


@pytest.fixture
def unfinished(killed, tmp_path, own_registry):
    return Path(shutil.copytree(killed[0], tmp_path / "copy")) / "results"


def test_kill_9_leaves_no_worker_and_a_readable_run(killed):
    folder, children = killed
    assert len(children) >= 3
    wait_for(lambda: all(map(is_gone, children)), seconds=30)
    rows = pd.read_parquet(folder / "results")
    assert (rows.status.tolist(), rows.cases_planned.tolist()) == (["ok"], [2])


def test_resume_finishes_the_run_from_another_folder(unfinished, capsys):
    before = only_run(unfinished)
    (path,) = store.list_files(unfinished)
    path.with_name(f".{path.name}.0.tmp").write_bytes(path.read_bytes()[:100])  # killed while writing
    assert main(["--resume", "--out", str(unfinished)]) == 0
    after = only_run(unfinished)
    assert after.index_dtype.tolist() == ["int64", "int32"]
    assert set(after.status) == {"ok"} and after.run_id.nunique() == 1
    assert list(after.samples_s[0]) == list(before.samples_s[0])
    assert list(unfinished.iterdir()) == [path]

    assert main(["--resume", "--out", str(unfinished)]) == 0
    assert "Nothing to resume" in capsys.readouterr().out


@pytest.mark.parametrize("change", ["code", "hardware", "--threads"])
def test_resume_refuses_after_a_change(unfinished, monkeypatch, capsys, change):
    if change == "code":
        (unfinished.parent / "plugin.py").write_text(HOLDING + "# edited\n")
    if change == "hardware":
        monkeypatch.setattr("suites.devices.host.cpu_name", lambda: "another CPU")
    more = ["--threads=2"] if change == "--threads" else []
    assert main(["--resume", "--out", str(unfinished), *more]) == 2
    assert change in capsys.readouterr().err.rpartition(".parquet")[2]
    assert len(only_run(unfinished)) == 1


def test_a_full_disk(tmp_path):
    """A small file system fills up during the second case."""
    mount = "mount -t tmpfs -o size=1m tmpfs disk"
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", *mount.split()], cwd=tmp_path):
        pytest.skip("this system does not let a user mount a private tmpfs")
    filling = 'subprocess.Popen("cat /dev/zero >> disk/filler", shell=True)'
    (tmp_path / "plugin.py").write_text(HOLDING.replace('subprocess.Popen(["sleep", "3600"])', filling))
    (tmp_path / "hold").touch()
    run = shlex.join([*COMMAND, *TWO_CASES, "--impl=holds", "--plugin=plugin.py", "--out=disk/results"])
    script = f"{mount}; {run}; code=$?; cp -r disk/results saved; exit $code"
    process = start(["unshare", "-rm", "sh", "-c", script], tmp_path)
    _, errors = process.communicate()
    assert process.returncode == 2
    assert "no space left" in errors and "--resume" in errors and "Traceback" not in errors
    assert pd.read_parquet(tmp_path / "saved").status.tolist() == ["ok"]
    assert len(list((tmp_path / "saved").iterdir())) == 1


def test_two_runs_share_a_folder_and_their_shards_merge(tmp_path):
    flags = [*COMMAND, *TWO_CASES, "--impl=torch", "--out", tmp_path]
    processes = [start([*flags, f"--shard={place}/2"]) for place in (1, 2)]
    for process in processes:
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    shards = store.list_files(tmp_path)
    assert len(shards) == 2
    merged = store.read(store.merge(shards, tmp_path / "merged"))
    assert sorted(merged.index_dtype) == ["int32", "int64"]
    assert merged.run_id.nunique() == 1 and set(merged.cases_planned) == {2}


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr(
        "suites.engine.process.WorkerProcess.start", lambda _: pytest.fail("a worker was started")
    )


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("out", ["file", "file/below"])
def test_an_unwritable_out_fails_before_any_measurement(tmp_path, capsys, out):
    (tmp_path / "file").write_text("mine")
    assert main([*SMALL, "--out", str(tmp_path / out)]) == 2
    assert "--out: cannot write" in capsys.readouterr().err
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("shape", [[f"--rows={10**12}", "--dim=4096"], [f"--lookups={10**12}"]])
def test_a_shape_that_cannot_fit_is_refused(tmp_path, capsys, shape):
    assert main([*SMALL, *shape, "--out", str(tmp_path)]) == 2
    assert "cannot fit in memory" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
