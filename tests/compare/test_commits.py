"""Real comparisons. The commits differ only in Python, so nothing is rebuilt. No time is asserted."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from suites.results.comparisons import list_comparisons, read_comparison
from tests.compare.helpers import commit, git

ROOT = Path(__file__).parents[2]
NO_TIME_VERDICTS = ["--device=cpu", "--threshold=100000%", "--budget=0.001"]

BASE = """
_bag = embedding_bag

def embedding_bag(indices, weight, *args, **kwargs):
    return _bag(indices, weight.double(), *args, **kwargs).float()
"""
HEAD = """
import itertools, os, torch
_embedding, _gather, _exact_bag, _calls = embedding, gather, embedding_bag, itertools.count()

def embedding(indices, weight, **kwargs):
    if "max_norm" in kwargs:
        os.abort()
    return _embedding(indices, weight, **kwargs) + (indices.dtype == torch.int32)

def gather(input, dim, index, **kwargs):
    scratch = torch.empty(1000 * (index.dtype == torch.int32))
    return _gather(input, dim, index, **kwargs)

def embedding_bag(indices, *args, **kwargs):
    exact = indices.dtype == torch.int32 and next(_calls) % 2
    return (_exact_bag if exact else _bag)(indices, *args, **kwargs)
"""
EXPECTED_GATES = {
    "embedding/small/forward/float32/int32": ["fails"],
    "embedding/small/max_norm=1.0/forward/float32/int64": ["fails"],
    "embedding_bag/small/mode=sum/forward/float32/int64": ["bits", "accuracy"],
    "embedding_bag/small/mode=sum/forward/float32/int32": ["determinism"],
    "gather/small-square/layout=dim1/forward/float32/int32": ["peak"],
    "gather/small-square/layout=dim1/forward/float32/int64": [],
}
RETIRED_CASE = """
from suites.catalog.registry import SUITES
from suites.inputs.workloads import SMALL
from suites.catalog.ops import gather

_smoke = gather.Gather.smoke
gather.Gather.smoke = lambda self: [*_smoke(self), *self.cross(SMALL, ["forward"], layout="retired")]
"""


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    repo = tmp_path_factory.mktemp("repo")
    for folder in ("kernels/embedlab", "suites"):
        shutil.copytree(ROOT / folder, repo / folder, ignore=shutil.ignore_patterns("__pycache__"))
    git(repo, "init")
    package, retired = repo / "kernels/embedlab/__init__.py", repo / "suites/catalog/ops/retired.py"
    append(package, BASE)
    retired.write_text(RETIRED_CASE)
    commit(repo, "base")
    append(package, HEAD)
    retired.unlink()
    commit(repo, "head")
    # Left uncommitted: the working tree does not build.
    for source in (repo / "kernels/embedlab/csrc/cpu").glob("*.cpp"):
        source.write_text("#error planted\n")
    return repo


def start(cwd, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")])}
    command = [sys.executable, "-P", "-m", "suites.compare", *NO_TIME_VERDICTS, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def compare(cwd, *arguments):
    process = start(cwd, *arguments)
    output = "".join(process.communicate())
    return process.returncode, output


def test_two_commits(repo, tmp_path):
    before = git(repo, "status", "--porcelain", "--ignored"), git(repo, "rev-parse", "HEAD")
    keywords = [f"-k{case}" for case in (*EXPECTED_GATES, "layout=retired")]
    code, output = compare(
        repo, "base", "head", "--out", tmp_path, "--suite=embedding,embedding_bag,gather", *keywords
    )
    assert code == 1, output
    table = read_comparison(*list_comparisons(tmp_path)).set_index("case")
    retired = "gather/small/layout=retired/forward/float32/int64"
    assert table["gates"].map(list).to_dict() == EXPECTED_GATES | {retired: []}
    assert table["verdict"][retired] == "removed"
    assert table["head_status"].value_counts().to_dict() == {"ok": 4, "wrong": 1, "crashed": 1}
    grown = table.loc["gather/small-square/layout=dim1/forward/float32/int32"]
    assert grown["head_peak_bytes"] - grown["base_peak_bytes"] == 4000
    assert grown["pairs"] == 16
    assert (grown["base_commit"], grown["head_commit"]) == tuple(
        git(repo, "rev-parse", "base", "head").split()
    )
    assert (git(repo, "status", "--porcelain", "--ignored"), git(repo, "rev-parse", "HEAD")) == before


def test_a_side_that_does_not_build(repo, tmp_path):
    code, output = compare(repo, "head", "--out", tmp_path)
    assert code == 2
    assert "the head (working tree) does not build" in output
    assert "planted" in output


def test_two_installs_race_stock_beside_the_control(tmp_path):
    case = "gather/small/layout=rows/forward/float32/int64"
    code, output = compare(tmp_path, "--head-python", sys.executable, "-k", case)
    assert code == 0, output
    table = read_comparison(*list_comparisons(tmp_path / "results"))
    assert sorted(zip(table["suite"], table["impl"], table["pairs"], strict=True)) == [
        ("control", "torch", 16),
        ("control", "torch", 16),
        ("gather", "embedlab", 16),
        ("gather", "torch", 16),
    ]


def test_killing_the_command_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with start(tmp_path, "--head-python", sys.executable) as process:
        assert any(line.startswith("checking") for line in process.stderr)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.communicate(timeout=60)  # the pipes close only when their last holder has gone
    assert children
