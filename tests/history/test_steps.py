"""Histories with known steps. The method was not tuned on the seeds from 1000 up."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from suites import store
from suites.cli import compare
from suites.history import main
from suites.model.config import HistoryConfig
from suites.results import history
from tests.history.simulation import commit, invent, score, write

RUNS, CASES = 40, 6
STOCK, OURS = 0, 1  # the lines of the first case
CASE = "gather/0"


def lines(origin="ours"):
    roles = (("torch", "stock"), ("mine", origin))
    return [
        {"suite": "gather", "case": f"gather/{n}", "impl": impl, "origin": origin, "sum_order": "unstated"}
        for n in range(CASES)
        for impl, origin in roles
    ]


@pytest.fixture
def seconds():
    return 1e-3 * np.random.default_rng(1000).lognormal(0, 0.015, (RUNS, 2 * CASES))


def change(rows, start, stop=RUNS, *, whole_run=False, **values):
    chosen = rows["run_id"].between(f"run-{start:04d}", f"run-{stop - 1:04d}")
    for name, value in values.items():
        rows.loc[chosen & (whole_run | (rows["case"] == CASE) & (rows["impl"] == "mine")), name] = value
    return rows


def found(rows):
    answer = history.find(rows, HistoryConfig())
    return [(answer.label(s), s.measure, s.row["impl"], int(s.first["commit"][:4])) for s in answer.steps]


def test_planted_steps_in_the_default_preset_are_found_and_few_others():
    share, false = score(range(1000, 1008), steps=40)
    assert share >= 0.9 and false <= 1


@pytest.mark.parametrize("slowed", [slice(None), slice(0, 2)], ids=["every case", "one case"])
def test_a_slower_machine_is_no_step(seconds, slowed):
    seconds[20:, slowed] *= 1.3
    assert found(invent(lines(), seconds)) == []


@pytest.mark.parametrize("run", [0, 17, RUNS - 1])
def test_one_odd_run_is_no_step(seconds, run):
    seconds[run, OURS] *= 3
    assert found(invent(lines(), seconds)) == []


def answer(rows):
    return history.find(rows, HistoryConfig())


def percent(sentence):
    return int(re.search(r"takes (\d+)% longer", sentence)[1])


def test_noise_alone_makes_a_headline_of_one_sentence(seconds):
    assert answer(invent(lines(), seconds)).headline == [f"No step found in {RUNS} runs."]


@pytest.mark.parametrize("age", [2, 12, 30])
def test_the_headline_names_a_regression_for_as_long_as_it_stands(seconds, age):
    seconds[-age:, OURS] *= 1.4
    seconds[5:, 3] /= 2
    counts, worst, largest = answer(invent(lines(), seconds)).headline
    assert counts.startswith("1 ") and "still stands" in counts
    assert f"mine on {CASE} " in worst and percent(worst) == pytest.approx(40, abs=4)
    assert "mine on gather/1 takes 50% less" in largest


@pytest.mark.parametrize("runs", [2, 3, 5, RUNS])
def test_a_slowdown_in_the_newest_run_is_named_and_fails_nothing(seconds, runs):
    seconds[runs - 1, OURS] *= 1.4
    told = answer(invent(lines(), seconds[:runs]))
    ((step,), (_, sentence)) = told.doubtful, told.headline
    assert not told.steps and told.label(step) == "undecided" and commit(runs - 1)[:12] in step.command
    assert f"mine on {CASE} " in sentence and percent(sentence) == pytest.approx(40, abs=8)


@pytest.mark.parametrize("start", [20, RUNS - 1])
@pytest.mark.parametrize(
    ("slowed", "subject", "with_ours"),
    [(slice(0, 2), CASE, True), (slice(0, 1), CASE, False), (slice(None), "the typical case", False)],
)
def test_what_slows_stock_too_is_named_and_blamed_on_no_commit(seconds, start, slowed, subject, with_ours):
    seconds[start:, slowed] *= 1.4
    told = answer(invent(lines(), seconds))
    _, sentence = told.headline
    assert not told.steps and f"torch on {subject} " in sentence
    assert percent(sentence) == pytest.approx(40, abs=6)
    assert ("every other implementation" in sentence) == with_ours


@pytest.mark.parametrize(("since", "label"), [(37, "throttled"), (39, "throttled"), (0, "regression")])
def test_throttling_is_named_and_excuses_only_the_change_that_came_with_it(seconds, since, label):
    seconds[since or 37 :, OURS] *= 1.9
    told = answer(change(invent(lines(), seconds), since, throttled_samples=9, throttle_reasons="power_cap"))
    (step,) = (*told.steps, *told.doubtful)
    assert told.label(step) == label and told.alarms(step) == (label == "regression")
    assert "throttled" in told.headline[1] and "power cap" in told.headline[1]


def test_a_commit_that_slows_every_case_is_not_taken_for_the_machine(seconds):
    seconds[37:, OURS::2] *= 1.2
    assert found(invent(lines(), seconds)) == [("regression", "time", "mine", 37)] * CASES


def test_a_step_that_was_undone_is_no_regression(seconds):
    seconds[35:38, OURS] *= 1.3
    assert found(invent(lines(), seconds)) == [
        ("undone since", "time", "mine", 35),
        ("improvement", "time", "mine", 38),
    ]


@pytest.mark.parametrize("faster", [slice(0, 1), slice(0, None, 2)], ids=["one case", "every case"])
def test_an_upgrade_that_speeds_stock_is_no_regression_and_cuts_no_line(seconds, faster):
    seconds[20:, faster] *= 0.7
    seconds[30:, OURS] *= 1.2
    steps = found(change(invent(lines(), seconds), 20, whole_run=True, torch_version="2.14"))
    assert [step for step in steps if step[2] == "mine"] == [("older regression", "time", "mine", 30)]
    assert (("improvement", "time", "torch", 20) in steps) == (faster.stop == 1)


def test_a_step_at_an_upgrade_is_marked(seconds):
    seconds[20:, OURS] *= 1.2
    rows = change(invent(lines(), seconds), 20, whole_run=True, torch_version="2.14")
    (step,) = history.find(rows, HistoryConfig()).steps
    assert step.upgrades == ["torch went from 2.11 to 2.14"] and step.ratio == pytest.approx(1.2, abs=0.02)


def test_a_step_between_runs_of_one_commit_blames_no_commit(seconds):
    seconds[37:, OURS] *= 1.3
    rows = change(invent(lines(), seconds), 30, whole_run=True, commit=commit(30))
    assert found(rows) == [("worse, by no commit", "time", "mine", 30)]


def test_without_stock_a_step_says_so(seconds):
    seconds[20:, OURS] *= 1.3
    (step,) = history.find(invent(lines()[1::2], seconds[:, 1::2]), HistoryConfig()).steps
    assert "no stock row" in step.change


@pytest.mark.parametrize("other", [{"input_digest": "new"}, {"threads": 8}, {"dirty": True}])
def test_unlike_rows_are_not_joined(seconds, other):
    seconds[20:, OURS] *= 2
    rows = change(invent(lines(), seconds), 20, whole_run=True, digest="new", **other)
    assert found(rows) == []


@pytest.mark.parametrize(
    ("values", "measure"),
    [
        ({"status": "crashed"}, "status"),
        ({"peak_bytes": 1_020_000}, "peak"),
        ({"digest": "new"}, "bits"),
        ({"deterministic": False, "digest": "new"}, "determinism"),
        ({"peak_bytes": 1_000_001}, None),
        ({"status": "skipped"}, None),
        ({"sum_order": "atomic", "digest": "new"}, None),
    ],
)
def test_what_has_no_noise_shows_in_one_run(seconds, values, measure):
    lasting, passing = (
        found(change(invent(lines(), seconds), *span, **values)) for span in ((39,), (38, 39))
    )
    assert lasting == [("regression", measure, "mine", 39)] * bool(measure)
    assert [step[0] for step in passing] == ["undone since", "improvement"] * bool(measure)


def test_a_machine_that_no_longer_runs_stops_alarming(seconds):
    rows = change(change(invent(lines(), seconds), 29, 30, status="wrong"), 30, whole_run=True, threads=8)
    assert found(rows) == [("older regression", "status", "mine", 29)]


def sharded(rows):
    """Each case in a run of its own."""
    shard = rows["case"].str[-1]
    return rows.assign(
        run_id=rows["run_id"] + "-" + shard,
        started_at=rows["started_at"] + pd.to_timedelta(shard.astype(int), "s"),
    )


@pytest.mark.parametrize(
    ("start", "label"), [(39, "regression"), (35, "regression"), (34, "older regression")]
)
@pytest.mark.parametrize("machines", [1, CASES])
def test_a_step_ages_by_commits_not_by_shards(seconds, start, label, machines):
    rows = sharded(change(invent(lines(), seconds), start, status="wrong"))
    rows["threads"] = 1 + rows["case"].str[-1].astype(int) % machines
    assert found(rows) == [(label, "status", "mine", start)]


def test_reruns_of_a_commit_do_not_age_its_step(seconds):
    seconds[20:, OURS] *= 1.3
    rows = change(invent(lines(), seconds), 20, whole_run=True, commit=commit(20))
    assert found(rows) == [("regression", "time", "mine", 20)]


def test_a_case_that_is_seldom_run_alarms_when_its_step_first_shows(seconds):
    seconds[31:, OURS] *= 1.3
    rows = invent(lines(), seconds)
    rows = rows[(rows["case"] != CASE) | (rows["run_id"].str[-2:].astype(int) % 8 == 7)]
    assert found(rows) == [("regression", "time", "mine", 31)]


def test_the_runs_of_commits_of_one_second_do_not_mingle(seconds):
    rows = change(invent(lines(), seconds[:4]), 1, 2, status="wrong")
    rows = change(change(rows, 2, 3, whole_run=True, commit=commit(0)), 3, status="wrong", commit=commit(1))
    rows = change(rows, 3, whole_run=True, commit=commit(1)).assign(commit_time=rows["commit_time"][0])
    assert found(rows) == [("regression", "status", "mine", 1)]


@pytest.mark.parametrize(
    ("status", "stop", "labels"),
    [
        ("wrong", RUNS, ["regression"]),
        ("crashed", 39, ["undone since", "improvement"]),
        ("unsupported", RUNS, []),
    ],
)
def test_a_new_row_that_fails_at_once_is_a_step(seconds, status, stop, labels):
    rows = change(invent(lines(), seconds), 38, stop, status=status)
    rows = rows[(rows["case"] != CASE) | (rows["impl"] != "mine") | (rows["run_id"] >= "run-0038")]
    assert [step[0] for step in found(rows)] == labels


def test_a_crash_in_between_hides_no_change_of_bits(seconds):
    rows = change(change(invent(lines(), seconds), 36, 38, status="crashed"), 38, digest="new")
    step = history.find(rows, HistoryConfig()).steps[0]
    assert (step.measure, step.commits) == ("bits", "0035ccccc..0038ccccc")


def test_a_plug_in_follows_its_own_repository_in_commit_order(seconds):
    seconds[37:, OURS] *= 1.3
    rows = invent(lines("plugin"), seconds)
    theirs = {f"plugin_{name}": rows[name] for name in ("commit", "commit_subject", "commit_time", "dirty")}
    backwards = rows["started_at"].to_numpy()[::-1]  # old commits were run last
    rows = rows.assign(**theirs, commit=None, commit_time=None, started_at=backwards)
    assert found(rows) == [("regression", "time", "mine", 37)]
    assert not any("Left out" in note for note in history.find(rows, HistoryConfig()).notes)


@pytest.fixture
def folder(seconds, tmp_path):
    seconds[36:, OURS] *= 1.3
    seconds[37:, 3] *= 1.6
    seconds[10:, 5] *= 2
    rerun = "python -m suites.run --preset=full --suite=gather -k x '--plugin=my file.py' --threads=2"
    rows = invent(lines(), seconds).assign(command=rerun)
    write(change(rows, 37, 38, whole_run=True, commit_subject="Tidy \x1b[2J\nup"), tmp_path)
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    return tmp_path


def test_the_command_names_the_worst_first_with_a_command_that_parses(folder, capsys):
    assert main([str(folder)]) == 1
    printed, errors = capsys.readouterr()
    summary, *steps, _ = printed.split("\n\n")
    counts, worst = summary.splitlines()
    assert counts == "2 recent regressions and 1 older regression still stand, among 3 steps in 40 runs."
    assert worst.startswith("The worst regression: mine on gather/2 takes ")
    assert [step.split()[3 + step.startswith("older")] for step in steps] == [
        "gather/1",
        "gather/0",
        "gather/2",
    ]
    _, where, command = steps[0].splitlines()
    assert where == '  in 0036ccccc..0037ccccc, first seen at 0037ccccc "Tidy  [2J up"'
    given = vars(compare._parser("").parse_args(shlex.split(command)[3:]))
    assert given == {
        **{"base": commit(36)[:12], "head": commit(37)[:12], "suite": ["gather"], "keywords": ["gather/1"]},
        **{"impl": ["mine"], "preset": "full", "plugin": ["my file.py"], "threads": 2},
    }
    assert "cut.parquet" in errors


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--recent 2", 0),
        ("--recent 3", 1),
        ("-k /2", 0),
        ("-k /2 --recent 30", 1),
        ("--impl mine", 1),
        ("--threshold 70%", 0),
        ("-k typo", 2),
    ],
)
def test_exit_codes(folder, flags, code):
    assert main([str(folder), *flags.split()]) == code


def test_too_little_to_say(seconds, tmp_path, capsys):
    assert main([str(tmp_path / "absent")]) == 2
    write(invent(lines(), seconds[:1]).assign(dirty=True), tmp_path)
    assert main([str(tmp_path)]) == 2
    write(invent(lines(), seconds[:1]), tmp_path)
    store.write(
        tmp_path / "bare.parquet", [dict.fromkeys(("run_id", "suite", "case", "impl", "status"), "x")]
    )
    assert main([str(tmp_path)]) == 0
    printed, errors = capsys.readouterr()
    assert "no history yet" in printed and "the rows of 1 run whose code no commit holds" in printed
    assert "holds no runs" in errors and "measured committed code" in errors


def test_released_runs_need_no_torch():
    root = Path(__file__).parents[2]
    program = "import sys; sys.modules['torch'] = None; from suites.history import main; sys.exit(main())"
    command = [sys.executable, "-c", program, root / "tests/released/c985020/run"]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": str(root)}).returncode == 0
