"""The harness measures truly: each planted op is reported as what it is."""

import contextlib
import io
from pathlib import Path

import pytest

from suites import store
from tests.suite.helpers import COMMAND, SMALL, only_run, start

CASE = "embedding/small/backward/float32/int64"
OUTPUT_BYTES = 2000 * 48 * 4
PLANTED = Path(__file__).with_name("planted.py")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("planted")
    flags = ["--suite=embedding", "-k", CASE, "--plugin", PLANTED, "--timeout=6", "--out", out]
    process = start([*COMMAND, *SMALL, *flags, "--verbose"])
    printed, errors = process.communicate()
    assert process.returncode == 0, errors  # none of the failures is ours
    return only_run(out), printed


@pytest.fixture
def rows(run):
    return run[0].set_index("impl")


def test_a_known_duration(rows):
    row = rows.loc["sleeps"]
    # Load can only lengthen a sample, so the shortest one is the robust one.
    assert 0.02 <= min(row.samples_s) < 0.039
    assert row.time_low_s <= row.time_median_s <= row.time_high_s
    assert min(rows.loc["innocent"].samples_s) < 0.02


def test_every_implementation_gets_as_many_turns(rows):
    turns = rows.loc[rows.status == "ok", "samples_s"].map(len)
    assert turns.nunique() == 1 and turns.iloc[0] >= 8


def test_a_known_allocation(rows):
    assert rows.loc["innocent"].peak_bytes == OUTPUT_BYTES
    assert rows.loc["allocates"].peak_bytes == pytest.approx(OUTPUT_BYTES + 8_000_000, abs=64)


def test_scratch_outside_torch_shows_in_the_process(rows):
    assert rows.loc["mallocs"].peak_bytes == OUTPUT_BYTES
    if Path("/proc/self/clear_refs").exists():
        assert rows.loc["mallocs"].process_peak_bytes == pytest.approx(48e6, rel=0.1)
        assert rows.loc["innocent"].process_peak_bytes < 4e6


@pytest.mark.parametrize(
    ("impl", "kind"),
    [("varies", "repeat"), ("varies_by_process", "process"), ("varies_by_threads", "threads")],
)
def test_each_kind_of_non_determinism(rows, impl, kind):
    row = rows.loc[impl]
    assert (row.status, row.deterministic, row[f"deterministic_{kind}"]) == ("ok", False, False)
    assert row.distinct_results == (3 if kind == "repeat" else 1)


def test_a_deterministic_op(rows):
    row = rows.loc["innocent"]
    assert row.deterministic and row.deterministic_process and row.deterministic_threads
    assert (row.determinism_runs, row.digest) == (13, rows.loc["torch"].digest)


@pytest.mark.parametrize(
    ("impl", "status", "reason"),
    [
        ("wrong", "wrong", "past the bound"),
        ("wrong_later", "wrong", "later run"),
        ("nan", "wrong", "NaN"),
        ("scribbles", "wrong", "writes to its inputs"),
        ("segfaults", "crashed", "SIGSEGV"),
        ("hangs", "timeout", "more than 6 s"),
        ("exhausts", "out_of_memory", "allocate"),
        ("raises", "crashed", "ValueError"),
        ("declines", "unsupported", "not today"),
    ],
)
def test_a_failure_is_a_row_that_wins_nothing(run, rows, impl, status, reason):
    assert rows.loc[impl].status == status
    assert reason in rows.loc[impl].reason
    assert store.speedups(run[0])[run[0].impl == impl].isna().all()


def test_the_others_are_unharmed(rows):
    assert set(rows.loc[["torch", "embedlab", "embedlab-index-add", "innocent"], "status"]) == {"ok"}


def test_a_reason_is_printed_as_text(run):
    assert "[bold]planted\\x1b[0m" in run[1]


@pytest.mark.parametrize(
    ("status", "code"), [("wrong", 1), ("crashed", 1), ("timeout", 1), ("out_of_memory", 0)]
)
def test_our_failure_sets_the_exit_code(run, tmp_path, monkeypatch, status, code):
    from suites.cli import run as command

    rows = run[0].to_dict("records")
    path = tmp_path / "run.parquet"
    store.write(path, [row | {"status": status} if row["impl"] == "embedlab" else row for row in rows])
    monkeypatch.setattr(command, "_measure", lambda *_: path)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert command.main([]) == code
    assert f"{status}: embedlab on {CASE}" in printed.getvalue()
