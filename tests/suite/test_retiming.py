"""Timing again, through the real command, with a bias and faults that are planted in chosen processes."""

import pytest

from suites.results import close_races, processes, ranking, verdicts
from suites.run import main
from tests.suite.helpers import FORWARD, SMALL, only_run

# A process is `fresh` if it loads the file after the case was first run.
PLUGIN = """
import os, pathlib, time, torch, suites

HERE = pathlib.Path(__file__)
with HERE.with_name("loaded").open("a") as log:
    log.write(f"{{os.getpid()}}\\n")
fresh = HERE.with_name("checked").exists()

def sleeper(name, seconds):
    @suites.implementation(name, "embedding")
    def sleeps(indices, weight):
        HERE.with_name("checked").touch()
        time.sleep(seconds())
        return torch.nn.functional.embedding(indices, weight)

def planted():
    {planted}

sleeper("steady", lambda: {steady})
sleeper("planted", planted)
"""


def race(folder, planted, retime="2000%", steady=0.008):
    (folder / "plugin.py").write_text(PLUGIN.format(planted=planted, steady=steady))
    flags = ["-k", FORWARD, "--suite=embedding", "--impl=steady,planted", f"--plugin={folder / 'plugin.py'}"]
    assert main([*SMALL, *flags, f"--retime={retime}", f"--out={folder}"]) == 0
    return only_run(folder).set_index("impl", drop=False)


@pytest.fixture(autouse=True)
def always_in_doubt(monkeypatch, own_registry):
    """Until there are enough processes. Whether two sleeps tie must not depend on how busy the machine is."""

    def to_time_again(run):
        timed = run[run["measured"]]
        return list(timed.loc[timed["processes"] < processes.ENOUGH, "case"].unique())

    monkeypatch.setattr(close_races, "to_time_again", to_time_again)


def test_fresh_processes_outvote_a_first_one_that_was_biased(tmp_path):
    rows = race(tmp_path, "return 0.001 if fresh else 0.2", steady=0.05)
    assert set(rows["processes"]) == {processes.ENOUGH} and rows["process_spread"].notna().all()
    first, *later = rows["process_times_s"]["planted"]
    assert first >= 0.2 and len(later) == processes.ENOUGH - 1
    assert len(set((tmp_path / "loaded").read_text().split())) >= 2 + len(later)
    duel = ranking.duels(ranking.enrich(rows.reset_index(drop=True)), "planted")
    assert duel["verdict"].tolist() == [verdicts.FASTER]
    assert rows["deterministic"].all() and rows["peak_bytes"].notna().all()


def test_no_share_means_one_process(tmp_path):
    rows = race(tmp_path, "return 0.008", retime="0")
    assert set(rows["processes"]) == {1} and rows[["process_times_s", "process_spread"]].isna().all(axis=None)


def test_the_share_ends_a_call_that_would_outlast_it(tmp_path):
    rows = race(tmp_path, "return 3600 if fresh else 0.008", retime="50%")
    assert set(rows["status"]) == {"ok"} and set(rows["processes"]) == {1}


def test_a_crash_in_a_fresh_process_is_that_rows_alone(tmp_path):
    rows = race(tmp_path, "return os.abort() if fresh else 0.008")
    assert rows["status"].to_dict() == {"steady": "ok", "planted": "crashed"}
    assert rows["reason"]["planted"].startswith("in a fresh process: the worker died of SIGABRT")
    assert rows["processes"]["steady"] == processes.ENOUGH


def test_a_case_that_only_some_can_run_again_keeps_its_first_times(tmp_path):
    rows = race(tmp_path, "return len(torch.empty(2**60)) if fresh else 0.008")
    assert set(rows["status"]) == {"ok"} and set(rows["processes"]) == {1}


def test_code_that_was_edited_meanwhile_is_not_timed(tmp_path, capsys):
    rows = race(tmp_path, "return HERE.write_text(HERE.read_text() + '#') and 0.008")
    assert set(rows["processes"]) == {1} and "the code has changed" in capsys.readouterr().out
