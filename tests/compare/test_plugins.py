"""A team's own repository, which holds a plug-in and none of our kernels."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from suites.engine import provenance
from suites.results.comparisons import list_comparisons, read_comparison
from tests.compare.helpers import commit, git

ROOT = Path(__file__).parents[2]
CASE = "embedding/small/forward/float32/int64"
# The planted sleep is a hundred times the kernel, so no machine's noise comes near the threshold.
FLAGS = ["--device=cpu", f"-k{CASE}", "--suite=embedding", "--threshold=200%", "--budget=0.001"]
PLUGIN = """
import time, suites, torch

@suites.implementation({name!r}, "embedding")
def embedding(input, weight):
    {first}
    return torch.embedding(weight, input)
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    repo = tmp_path / "a team"
    write(repo / "mine.py", PLUGIN.format(name="mine", first="pass"))
    git(repo, "init")
    commit(repo, "quick")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "kernels")]))
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    return repo


def run(repo, *command, **variables):
    done = subprocess.run(command, cwd=repo, env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def compare(repo, *arguments):
    code, output = run(repo, sys.executable, "-m", "suites.compare", *FLAGS, *arguments)
    stored = list_comparisons(repo / "results")
    return code, output, read_comparison(stored[0]).set_index("impl") if stored else None


def action(repo, base):
    step = pytest.importorskip("yaml").safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    inputs = {"plugin": "mine.py\n", "base": base, "arguments": "\n".join(FLAGS), "out": "the verdict"}
    variables = {
        name: inputs[value.split()[1].removeprefix("inputs.")] for name, value in step["env"].items()
    }
    return run(repo, "bash", "-eo", "pipefail", "-c", step["run"], **variables)


def test_the_action_fails_the_slower_commit(repo):
    write(repo / "mine.py", PLUGIN.format(name="mine", first="time.sleep(0.005)"))
    commit(repo, "sleepy")
    write(repo / "mine.py", "the working tree plays no part")
    code, output = action(repo, "quick")
    assert code == 1, output
    (row,) = read_comparison(*list_comparisons(repo / "the verdict")).itertuples()
    assert (row.impl, row.verdict, row.base_subject, row.head_subject) == (
        "mine",
        "slower",
        "quick",
        "sleepy",
    )
    assert [row.base_commit, row.head_commit] == git(repo, "rev-parse", "quick", "sleepy").split()
    assert row.head_embedlab_commit == provenance.commit().commit
    assert (repo / "the verdict/summary.md").read_text().startswith("### 1 regression")
    code, output = action(repo, "")
    assert code == 2 and "fetch-depth" in output


def test_the_same_code_passes_and_each_side_has_its_own_names(repo):
    write(repo / "added.py", PLUGIN.format(name="added", first="pass"))
    write(repo.parent / "shared.py", PLUGIN.format(name="shared", first="pass"))
    plugins = [f"--plugin={name}.py" for name in ("mine", "added", "../shared")]
    code, output, table = compare(repo, "quick", *plugins, "--impl=mine,added,shared,embedlab")
    assert code == 0, output
    assert table["pairs"].to_dict() == {"mine": 16, "shared": 16, "embedlab": 16, "added": 0}
    assert table["verdict"]["added"] == "new"
    assert "The base has no added.py" in output and "Both sides load the same ../shared.py" in output


def test_a_new_wrong_kernel_and_one_that_starts_to_crash_fail_the_gate(repo):
    for tag, first in (("declines", "raise NotImplementedError"), ("crashes", "raise KeyError")):
        added = PLUGIN.format(name="added", first="weight = weight + 1") * (tag == "crashes")
        write(repo / "mine.py", PLUGIN.format(name="mine", first=first) + added)
        commit(repo, tag)
    code, output, table = compare(repo, "declines", "--plugin=mine.py")
    assert (code, table["gates"].map(list).to_dict()) == (1, {"mine": ["fails"], "added": ["fails"]}), output


ROUTES = {  # module: its file in the repository
    "beside": "bench/beside.py",
    "top.inner": "top/inner.py",
    "in_src": "src/in_src/__init__.py",
    "on_path": "lib/on_path.py",
    "editable": "odd/place/editable/__init__.py",
    "copied": "python/copied/__init__.py",
}
IMPORTER = """
import importlib, importlib.util, pathlib, sys
from suites.comparison import sources
from suites.engine import imports

repo = pathlib.Path.cwd()

class Editable:
    def find_spec(name, *_):
        if name in ("editable", "ignored"):
            return importlib.util.spec_from_file_location(name, repo / "odd/place" / name / "__init__.py")

sys.meta_path.append(Editable)
sys.path += [str(repo / "bench"), str(repo / "lib"), str(repo / ".venv/site-packages")]
imports.redirect(sources.snapshot(repo, sources.export(repo, "old", repo.parent / "base/source", whole=True)))
print(*(importlib.import_module(name).VERSION for name in sys.argv[1:]), open("kernel.cpp").read())
import ignored
"""


def test_every_way_to_import_the_repository_leads_to_the_sides_commit(repo):
    write(repo / ".gitignore", ".venv\nignored\n")
    for version in ("old", "new"):
        write(repo / "kernel.cpp", version)
        for file in ROUTES.values():
            write(repo / file, f"VERSION = {version!r}")
        commit(repo, version)
    write(repo / "odd/place/ignored/__init__.py", "")
    site = repo / ".venv/site-packages"
    write(site / "library.py", "VERSION = 'installed'")
    write(site / "copied/__init__.py", "VERSION = 'new'")  # as `pip install .` leaves it
    write(site / "copied-1.dist-info/direct_url.json", json.dumps({"url": repo.as_uri()}))
    write(site / "copied-1.dist-info/RECORD", "copied/__init__.py,,\n")
    _, output = run(repo, sys.executable, "-c", IMPORTER, *ROUTES, "library")
    assert output.splitlines()[0].split() == [*["old"] * len(ROUTES), "installed", "old"], output
    assert "git has no such file on this side" in output


def test_a_slowdown_in_what_an_unchanged_plug_in_imports_can_be_accepted(repo):
    write(repo / "bench/entry.py", PLUGIN.format(name="mine", first="import library; library.work()"))
    for name, body in (("before", "pass"), ("after", "time.sleep(0.005)")):
        write(repo / "library.py", f"import time\ndef work(): {body}")
        commit(repo, name)
    git(
        repo,
        "commit",
        "--allow-empty",
        "-m",
        "Explain",
        "-m",
        "Embedlab-Accept: slower:forward\nEmbedlab-Accept: x",
    )
    np.save(repo.parent / "ids.npy", np.arange(64))  # which no side's copy has beside it
    trace = ["--trace=../ids.npy", "--dim=8", "-k/forward/float32/int64"]
    code, output, table = compare(repo, "before", "--plugin=bench/entry.py", *trace)
    assert (code, table["verdict"]["mine"], list(table["accepted"]["mine"])) == (0, "slower", ["slower"]), (
        output
    )
    assert "accepts nothing" in output


def test_a_run_records_the_plug_ins_commit_beside_ours(repo, tmp_path):
    write(repo / "results/earlier.parquet", "")
    found = provenance.commit([str(tmp_path / "nowhere.py"), str(repo / "mine.py")])
    assert (found.plugin_commit, found.plugin_commit_subject) == (git(repo, "rev-parse", "HEAD"), "quick")
    assert (found.commit, found.plugin_dirty) == (provenance.commit().commit, False)
    write(repo / "untracked.py", "")
    assert provenance.commit([str(repo / "untracked.py")]).plugin_dirty
    write(repo / "mine.py", "edited")
    assert provenance.commit([str(repo / "mine.py")]).plugin_dirty


def test_a_kernel_that_starts_to_ignore_alpha_fails_the_gate(repo):
    form = "import suites\n@suites.implementation('mine', 'index_add')\ndef f(x, *rest, alpha=1): return {}\n"
    for tag, body in (("right", "x.index_add(*rest, alpha=alpha)"), ("careless", "x.index_add(*rest)")):
        write(repo / "mine.py", form.format(body))
        commit(repo, tag)
    cases = ["--suite=index_add", "-k/forward/float32/int64"]
    code, output, table = compare(repo, "right", "--plugin=mine.py", *cases)
    failed = table[table["gates"].map(len) > 0]
    assert code == 1 and len(failed) and failed["case"].str.contains("alpha").all(), output
    assert table["case"].drop_duplicates().size == len(failed) + 1 and "edge cases" in output
