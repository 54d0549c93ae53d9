import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.compare.helpers import commit, git

ROOT = Path(__file__).parents[2]
WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint():
    assert subprocess.run(["actionlint", *WORKFLOWS], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_strangers_reach_neither_a_shell_nor_our_hardware(path):
    workflow = pytest.importorskip("yaml").safe_load(path.read_text())
    assert workflow["permissions"] == {"contents": "read"}
    for job in workflow["jobs"].values():
        assert not any("${{" in step.get("run", "") for step in job["steps"])
        if "permissions" in job:  # a job that may write runs none of the project's code
            assert set(workflow[True]) <= {"schedule", "workflow_dispatch"}
            assert not any(
                word in step.get("run", "") for step in job["steps"] for word in ("python", "scripts/")
            )
        if "self-hosted" in job["runs-on"]:
            assert set(workflow[True]) <= {"push", "workflow_dispatch"}  # YAML reads `on` as True
            assert "vars." in job["if"]


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not on PATH")
def test_the_actions_scripts():
    for step in pytest.importorskip("yaml").safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]:
        assert "${{" not in step["run"]
        subprocess.run(["shellcheck", "--shell=bash", "-"], input=step["run"], text=True, check=True)


def test_the_nightly_workflow_keeps_every_run(tmp_path):
    jobs = pytest.importorskip("yaml").safe_load((ROOT / ".github/workflows/nightly.yml").read_text())["jobs"]
    scripts = {step.get("name"): step.get("run") for job in jobs.values() for step in job["steps"]}
    origin = tmp_path / "origin"
    git(tmp_path, "init", origin)
    (origin / "README").touch()
    commit(origin, "first")

    def run(name, clone):
        variables = os.environ | {"RUNS_BRANCH": "benchmark-runs"}
        subprocess.run(["bash", "-eo", "pipefail", "-c", scripts[name]], cwd=clone, env=variables, check=True)

    nights = ["1.parquet", "2.parquet", "3.parquet"]
    for number, night in enumerate(nights):
        git(tmp_path, "clone", origin, clone := tmp_path / str(number))
        run("Fetch the earlier runs", clone)
        assert sorted(path.name for path in (clone / "runs").iterdir()) == nights[:number]
        (clone / "tonight").mkdir()
        (clone / "tonight" / night).touch()
        run("Add the run to its branch", clone)
    assert git(origin, "ls-tree", "--name-only", "benchmark-runs").split() == nights
