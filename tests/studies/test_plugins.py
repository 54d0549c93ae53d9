import sys

import pytest

from suites.catalog import plugins, registry
from suites.model.errors import UsageError
from tests.studies.helpers import tasks

ENTER = "import suites\nsuites.implementation({!r}, {!r})(print)\n"


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    registry.load()
    for suite, entries in registry.IMPLEMENTATIONS.items():
        monkeypatch.setitem(registry.IMPLEMENTATIONS, suite, dict(entries))
    monkeypatch.setattr(plugins, "_loaded", set())
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    registry.IMPLEMENTATIONS.pop("embeding", None)


def test_a_plugin_joins_the_races_once_and_finds_its_neighbours(tmp_path):
    (tmp_path / "plugin_neighbour.py").write_text("")
    (path := tmp_path / "my kernel.py").write_text(
        "import plugin_neighbour\n" + ENTER.format("mine", "gather")
    )
    plugins.load([path, str(path)])
    assert all("mine" in task.impls for task in tasks("--suite=gather"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no such file"),
        ("x = 1", "registers nothing"),
        ("def f(:", "SyntaxError.*line 1"),
        ("\nimport absent_module", "line 2: ModuleNotFoundError"),
        ("raise SystemExit(0)", "SystemExit"),
        (ENTER.format("torch", "embedding"), "already has an implementation named 'torch'"),
        (ENTER.format("embedlab-mine", "embedding"), "reserved"),
        (ENTER.format("mine", "embeding"), "unknown suite 'embeding'"),
        (
            ENTER.format("mine", "gather").replace(")(", ", phases=['sideways'])("),
            "phases must be among forward",
        ),
        ("import suites\n@suites.implementation\ndef f(): ...", "line 2: .*suite"),
    ],
)
def test_a_bad_plugin_is_named(tmp_path, source, message):
    if source is not None:
        (tmp_path / "bad.py").write_text(source)
    with pytest.raises(UsageError, match=f"bad.py.*{message}"):
        plugins.load([tmp_path / "bad.py"])
