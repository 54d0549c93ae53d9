"""The command on stored runs, and its exit codes."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from suites import store
from suites.compare import main
from suites.results import unpaired
from suites.results.comparisons import list_comparisons, read_comparison
from tests.compare.helpers import row


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store.write("base.parquet", [row("gather/a"), row("embedding/b")])
    store.write("slow.parquet", [row("gather/a", time=2e-3), row("embedding/b")])
    store.write("other.parquet", [row("gather/c")])
    Path("cut.parquet").write_bytes(b"PAR1")


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", 1),
        ("--threshold 0.5", 1),
        ("--threshold 150%", 0),
        ("--suite embedding", 0),
        ("-k /b", 0),
        ("-k /a --impl embedlab", 1),
        ("--accept slower", 0),
        ("--accept peak,slower:gather/a", 0),
        ("--accept slower:embedding", 1),
        ("--accept bits", 1),
    ],
)
def test_filters_and_threshold(flags, code):
    assert main(["base.parquet", "slow.parquet", *flags.split()]) == code


def test_every_output(monkeypatch, capsys):
    Path("step.md").write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    main(["base.parquet", "slow.parquet", "--markdown", "new/pr.md", "--benchmark-json", "b.json"])
    assert "weaker evidence" in capsys.readouterr().out
    assert Path("new/pr.md").read_text().startswith("### 1 regression")
    assert Path("step.md").read_text() == "earlier\n" + Path("new/pr.md").read_text()
    assert len(json.loads(Path("b.json").read_text())) == 4
    (path,) = list_comparisons("results")
    assert read_comparison(path)["regression"].tolist() == [True, False]
    assert store.list_files("results") == []  # it is never taken for a run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a BASE"),
        ("base.parquet", "two .parquet"),
        ("base.parquet main", "two .parquet"),
        ("base.parquet missing.parquet", "no such file"),
        ("base.parquet cut.parquet", "not a readable"),
        ("base.parquet other.parquet", "no case ran on both"),
        ("base.parquet slow.parquet -k nothing", "matches the filters"),
        ("base.parquet slow.parquet --rows 5", "only the filters"),
        ("base.parquet slow.parquet --out cut.parquet", "cannot write"),
        ("base.parquet slow.parquet --markdown slow.parquet", "will not write"),
        ("main --calibrate", "takes no BASE"),
        ("main --device cpu", "needs a git clone"),
        ("--head-python ./nowhere --device cpu", "not a program"),
    ],
)
def test_could_not_compare(arguments, cause, capsys):
    assert main(arguments.split()) == 2
    assert cause in capsys.readouterr().err
    assert len(store.read("slow.parquet")) == 2


@pytest.mark.parametrize("threshold", ["5", "0", "nan", "-1%", "much"])
def test_bad_threshold(threshold):
    with pytest.raises(SystemExit, match="2"):
        main(["base.parquet", "slow.parquet", f"--threshold={threshold}"])


@pytest.mark.parametrize("given", ["", "speed", "slower:", "slower,:gather", ":gather"])
def test_bad_acceptance(given):
    with pytest.raises(SystemExit, match="2"):
        main(["base.parquet", "slow.parquet", f"--accept={given}"])


def test_an_accepted_change_is_shown_and_excuses_nothing_else():
    store.write("head.parquet", [row("gather/a", digest="new", peak_bytes=8192), row("embedding/b")])
    command = [
        "base.parquet",
        "head.parquet",
        "--markdown=pr.md",
        "--accept=bits:/a embedlab",
        "--accept=fails",
    ]
    assert main(command) == 1
    assert main([*command, "--peak-tolerance=5%", "-k", "a"]) == 0
    text = Path("pr.md").read_text()
    assert "No unaccepted regression" in text and "BITS (accepted)" in text.partition("<details>")[0]
    assert "Nothing that failed matches --accept fails" in text
    rerun = shlex.split(text.splitlines()[-2])
    assert main([*rerun[3:], "--markdown=again.md"]) == 0 and Path("again.md").read_text() == text


def test_a_bug_is_not_a_regression(monkeypatch):
    monkeypatch.setattr(unpaired, "compare_runs", None)
    assert main(["base.parquet", "slow.parquet", "--markdown", "pr.md"]) == 2
    assert "unexpected TypeError" in Path("pr.md").read_text()


def test_stored_runs_need_no_torch(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    program = "import sys; sys.modules['torch'] = None; from suites.compare import main; sys.exit(main())"
    assert subprocess.run([sys.executable, "-c", program, "base.parquet", "base.parquet"]).returncode == 0
