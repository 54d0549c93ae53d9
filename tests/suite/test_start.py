"""What can go wrong before anything is measured: an early Ctrl-C, and a plug-in that changes folder."""

import sys
from pathlib import Path

import pytest

from suites.catalog import plugins
from tests.suite.helpers import COMMAND, SMALL, only_run, start

CONSOLE = ["-c", "from suites.cli.main import main; main()"]
# Stands in for a slow import that does not survive being cut short, as torch's does not.
FRAGILE = """
import os, signal, time
try:
    for _ in range({presses}):
        signal.raise_signal(signal.SIGINT)
    time.sleep({seconds})
except KeyboardInterrupt:
    if {presses} == 1:
        os.abort()
    raise
"""


@pytest.mark.parametrize("presses", [1, 2], ids=["once", "twice, in an import that hangs"])
@pytest.mark.parametrize("name", ["run", "compare", "doctor"])
@pytest.mark.parametrize("console", [False, True])
def test_ctrl_c_while_a_command_is_imported(tmp_path, console, name, presses):
    (tmp_path / "fragile.py").write_text(FRAGILE.format(presses=presses, seconds=0 if presses == 1 else 600))
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.addaudithook(lambda event, on: event == 'import' and on[0] == 'numpy' and __import__('fragile'))"
    )
    words = [*CONSOLE, name] if console else ["-m", f"suites.{name}"]
    paths = f"{tmp_path}:{Path(__file__).parents[2]}"
    process = start([sys.executable, *words], tmp_path, env={"PYTHONPATH": paths})
    _, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (130, "Interrupted.\n")


MOVING = """
import os, torch, suites
os.chdir({folder!r})

@suites.implementation("{name}", "embedding")
def lookup(indices, weight, **options):
    return torch.nn.functional.embedding(indices, weight, **options)
"""


@pytest.fixture
def away(tmp_path):
    (folder := tmp_path / "away").mkdir()
    for name in ("one", "two"):
        (tmp_path / f"{name}.py").write_text(MOVING.format(folder=str(folder), name=name))
    return folder


def test_a_plugin_that_changes_folder_moves_no_path(tmp_path, away):
    (tmp_path / "ids.csv").write_text("3\n1\n3\n")
    typed = ["--trace=ids.csv", "--plugin=one.py", "--plugin=two.py"]
    cases = ["--suite=embedding", "-k", "/forward/float32/int64", "--impl=one,two"]
    process = start([*COMMAND, *SMALL, *cases, *typed, "--out=kept"], tmp_path)
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    rows = only_run(tmp_path / "kept")
    assert dict(zip(rows.impl, rows.status, strict=True)) == {"one": "ok", "two": "ok"}
    assert " ".join(typed) in rows.command[0]
    assert not list(away.iterdir())


@pytest.mark.usefixtures("own_registry")
def test_a_plugin_may_keep_its_folder_where_no_path_depends_on_it(tmp_path, away, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plugins.load(["one.py", "two.py"], may_move=True)
    assert Path.cwd() == away
