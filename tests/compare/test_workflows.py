import shutil
import subprocess
from pathlib import Path

import pytest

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
        if "self-hosted" in job["runs-on"]:
            assert set(workflow[True]) <= {"push", "workflow_dispatch"}  # YAML reads `on` as True
            assert "vars." in job["if"]
