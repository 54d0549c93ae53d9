import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_documented_command(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # with which pytest-benchmark times nothing
    pytest.importorskip("pygal")
    cases = "--cases=--suite embedding --impl torch,embedlab -k small/backward/float32/int64 -k max_norm"
    outputs = [f"--benchmark-json={tmp_path}/out.json", f"--benchmark-histogram={tmp_path}/plot"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "benchmarks/test_cases.py",
        cases,
        *outputs,
        "--benchmark-max-time=0.01",
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    extras = [entry["extra_info"] for entry in json.loads((tmp_path / "out.json").read_text())["benchmarks"]]
    assert [extra["impl"] for extra in extras] == ["torch", "embedlab"] * 2
    assert all(
        extra["deterministic"] and extra["peak_bytes"] >= extra["output_bytes"] > 0 for extra in extras
    )
    assert len(list(tmp_path.glob("plot*.svg"))) == 2
