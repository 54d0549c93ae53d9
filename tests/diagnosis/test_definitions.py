"""`--model` refuses a file that lacks `build` or `step` before any of it runs."""

import sys

import pytest

from suites.cli import run

RUNS = "open('checkpoint.pt', 'w').close()\n"
BUILD, STEP = "def build(): ...\n", "def step(model, optimizer): ...\n"
HELPERS = {
    "own_both.py": BUILD + STEP,
    "own_neither.py": RUNS + "from own_neither import *",
    "own_package/__init__.py": "from .inner import *",
    "own_package/inner.py": BUILD + STEP,
    "own_folder/inner.py": BUILD + STEP,
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Gives the error of a run whose diagnosis, if it is reached, stops at once."""

    def diagnose(*_, **__):
        raise RuntimeError("the diagnosis began")

    def command(text):
        (tmp_path / "train.py").write_bytes(text if isinstance(text, bytes) else (RUNS + text).encode())
        assert run.main(["--model=train.py", "--out=results"]) == 2
        return " ".join(capsys.readouterr().err.split())

    for name in [name for name in sys.modules if name.startswith("own_")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("suites.diagnosis.session.run", diagnose)
    for name, text in HELPERS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return command


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", "it has no build"),
        (BUILD, "it has no step"),
        ("class Trainer:\n    def build(): ...\n    def step(a, b): ...", "it has no build"),
        (f"def main():\n    {BUILD}    {STEP}", "it has no build"),
        (f'if __name__ == "__main__":\n    {BUILD}    {STEP}', "it has no build"),
        (
            "from own_neither import *\nfrom os.path import *\nfrom math import *\nfrom numpy import *",
            "it has no build",
        ),
        ("from own_both import build as make, step", "it has no build"),
        (BUILD + "step: object\nstep = None", "it has no step"),
        (BUILD + "for step, batch in enumerate('ab'): ...", "its step is not a function"),
        (BUILD + STEP + "for step in range(3): ...", "its step is not a function"),
        (BUILD + "step = int('0')\nwhile step < 3: step += 1", "its step is not a function"),
        (BUILD + "step, loss = 0, float()", "its step is not a function"),
        (STEP + "import os as build", "its build is not a function"),
        (STEP + "def build(config): ...", "its build takes other arguments"),
        (BUILD + "def step(batch): ...", "its step takes other arguments"),
        (BUILD + "step = lambda model, optimizer, *, batch: 0", "its step takes other arguments"),
        (BUILD + STEP + "def (", "cannot be read as Python"),
        (b"\0\xff", "cannot be read as Python"),
    ],
)
def test_a_file_without_both_functions_is_not_run(command, tmp_path, text, phrase):
    assert phrase in command(text)
    assert not (tmp_path / "checkpoint.pt").exists()


@pytest.mark.parametrize(
    "text",
    [
        "from own_both import build, step",
        "from own_both import *",
        "from own_package import *",
        "from own_package.inner import *",
        "from own_folder.inner import *",
        "import own_both\nbuild, step = (getattr(own_both, name) for name in ('build', 'step'))",
        "import own_both as own\nbuild, step = own.build, own.step",
        "import functools\nbuild: object = functools.partial(print)\nother = step = lambda *given: 0",
        "def make(): return print, print\nbuild, step = make()",
        "try:\n    from own_both import build, step\nexcept ImportError:\n    build = step = None",
        f"if __name__ == '__main__': ...\nelse:\n    {BUILD}    {STEP}",
        BUILD + STEP + "if __name__ == '__main__':\n    for step in range(3): ...",
        "def build(rows=3, *, dim=2): ...\ndef step(model, optimizer, batch=None):\n    for step in (): ...",
        BUILD + "@staticmethod\ndef step(model, optimizer, injected): ...",
        BUILD + "def install():\n    global step\n    step = print\ninstall()",
        ("\ufeff" + BUILD + STEP).replace("\n", "\r\n").encode(),
    ],
)
def test_they_may_come_by_import_or_assignment(command, text):
    assert "the diagnosis began" in command(text)
