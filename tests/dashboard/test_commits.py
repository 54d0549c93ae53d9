"""Which runs the Commits page sets against each other, and what its history puts first."""

import random
import re
from datetime import timedelta

import pytest

from suites import compare, store
from suites.results.comparisons import summary, write_comparison
from suites.results.unpaired import compare_runs
from tests.dashboard.helpers import START, row, write
from tests.dashboard.recorder import look, names, numbers, ratios, view_of


def cases(ms=1.0, workloads="abc"):
    return [row(impl, time, workload=w) for w in workloads for impl, time in (("torch", 4), ("embedlab", ms))]


@pytest.mark.parametrize(
    ("folder", "day", "workloads", "reason"),
    [
        (None, 0, "", "only run"),
        ("", 1, "xy", "no other run has any"),
        ("reference", 1, "abc", "3 of this run's 3 cases is a reference run"),
        ("reference", 9, "ax", "1 of this run's 3 cases is a reference run"),
        ("", 9, "abc", "later code"),
    ],
)
def test_without_a_base_the_page_gives_the_reason_and_the_way_to_pick_one(
    tmp_path, folder, day, workloads, reason
):
    write(tmp_path, "mine", cases(), day=3)
    if folder is not None:
        write(tmp_path / folder, "other", cases(workloads=workloads), day=day)
    view = view_of(tmp_path, run="mine")
    page = look(view, "commits")
    assert not page.figures and reason in page.answers[0]
    assert page.commands[0].startswith("python -m suites.compare ")
    picks = [cell.goto for cell in page.cells if cell.goto.get("base")]
    assert len(picks) == ("a" in workloads)
    assert all(look(view, "commits", **pick).figures for pick in picks)


@pytest.mark.parametrize("seed", range(4))
def test_the_base_is_the_older_commit_that_shares_the_most_cases(tmp_path, seed):
    """The commits are run in any order, and each is 40% slower than the one before."""
    chance = random.Random(seed)
    shares, days = chance.sample(range(1, 6), 5), chance.sample(range(10, 15), 5)
    for n, (share, day) in enumerate(zip(shares, days, strict=True)):
        rows = cases(1.4**n, "abcde"[: 5 if n == 3 else share])
        write(tmp_path, f"c{n}", rows, day=day, commit_time=START + timedelta(days=n))
    page = look(view_of(tmp_path, run="c3"), "commits")
    base = max(range(3), key=shares.__getitem__)
    assert page.chosen["base"] == f"c{base}"
    ours = [lane.value for lane in page.figures["Comparison"][0] if lane.name == "embedlab"]
    assert ours == pytest.approx([1.4 ** (3 - base)] * shares[base])
    assert [run for run in page.runs_linked if run == "c4"] == ["c4"]


def test_a_newer_run_never_becomes_the_base(tmp_path):
    write(tmp_path, "first", cases(), day=1)
    write(tmp_path, "slower", cases(1.4), day=2)
    page = look(view_of(tmp_path, run="first"), "commits")
    assert not page.figures and page.runs_linked == ["slower"]
    assert numbers(look(view_of(tmp_path), "commits").answers[0])[0] == 3  # regressions


@pytest.mark.parametrize("compared_on", [0, 2, 4])
def test_the_newest_evidence_answers(tmp_path, compared_on):
    old, new = (store.read(write(tmp_path, f"day{day}", cases(day), day=day)) for day in (1, 3))
    stored = compare_runs(new, old).assign(started_at=START + timedelta(days=compared_on))
    write_comparison(stored, tmp_path)
    newest = stored if compared_on > 3 else compare_runs(old, new)
    assert look(view_of(tmp_path), "commits").answers == [summary(newest)]


def noisy(chance, factors=None, **changes):
    """Three cases. `factors` slow a row, by its workload and implementation."""
    return [
        row(impl, ms * (factors or {}).get((w, impl), 1) * chance.uniform(0.99, 1.01), workload=w, **changes)
        for w in "abc"
        for impl, ms in (("torch", 4), ("embedlab", 1))
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_busy_second_run_of_one_commit_has_no_regression_here_or_in_the_terminal(tmp_path, capsys, seed):
    chance = random.Random(seed)
    busy = {(w, impl): chance.uniform(1.3, 4) for w in "abc" for impl in ("torch", "embedlab")}
    paths = [
        write(tmp_path, f"run{day}", noisy(chance, slow), day=day, commit="c" * 40)
        for day, slow in enumerate((None, busy))
    ]
    page = look(view_of(tmp_path), "commits")
    assert page.answers[0].startswith("No regression") and "same code" in page.answers[0]
    assert not any(lane.bad for lane in page.figures["Comparison"][0])
    assert compare.main([*map(str, paths), f"--out={tmp_path / 'out'}"]) == 0
    assert page.answers[0] in capsys.readouterr().out


@pytest.mark.parametrize("tab", ["Two runs", "History"])
def test_a_throttled_row_is_named_in_the_headline_and_is_no_regression(tmp_path, tab):
    """The times are invented."""
    chance = random.Random(0)
    for day in range(6):
        rows = noisy(chance, {("c", "embedlab"): 1.9 if day == 5 else 1})
        if day == 5:
            rows[-1] |= {"throttled_samples": 31, "throttle_reasons": "thermal"}
        write(tmp_path, f"run{day}", rows, day=day, device="cuda:0")
    page = look(view_of(tmp_path), "commits", commits=tab)
    assert (
        page.answers[0].startswith("No ") and "throttled" in page.answers[0] and "thermal" in page.answers[0]
    )


@pytest.mark.parametrize("tab", ["Two runs", "History"])
@pytest.mark.parametrize("impls", [["embedlab"], ["embedlab", "torch"]])
@pytest.mark.parametrize("workload", "ac")
def test_the_headline_names_a_slowdown_that_is_no_regression(tmp_path, tab, impls, workload):
    """The intervals are too wide to decide it, or stock slowed with it."""
    chance = random.Random(workload)
    for day in range(6):
        rows = noisy(chance, {(workload, impl): 1.4 for impl in impls if day == 5})
        for entry in rows:
            entry |= {"time_low_s": entry["time_median_s"] / 1.5, "time_high_s": entry["time_median_s"] * 1.5}
        write(tmp_path, f"run{day}", rows, day=day)
    page = look(view_of(tmp_path), "commits", commits=tab)
    ((_, parts),) = (said for said in page.said if said[0] == "answer")
    assert {part.text for part in parts if part.kind == "case"} == {row("torch", workload=workload)["case"]}
    assert int(re.search(r"(\d+)% longer", page.answers[0])[1]) == pytest.approx(40, abs=5)
    assert bool(re.search("every (other )?implementation", page.answers[0])) == ("torch" in impls)


def test_the_headline_says_when_its_figure_is_against_stock_and_names_a_larger_gain(tmp_path):
    write(tmp_path, "old", cases(), day=1)
    rows = cases()
    rows[:4] = [row("torch", 2, workload="a"), rows[1], rows[2], row("embedlab", 0.002, workload="b")]
    write(tmp_path, "new", rows, day=2)
    (headline,) = look(view_of(tmp_path), "commits").answers
    assert f"{rows[1]['case']} takes 100% longer relative to stock" in headline
    assert f"{rows[3]['case']} is 500× as fast." in headline


def test_the_headline_names_a_regression_twelve_runs_on(tmp_path):
    chance = random.Random(0)
    for day in range(18):
        write(tmp_path, f"run{day}", noisy(chance, {("b", "embedlab"): 1.4 if day >= 5 else 1}), day=day)
    (headline,) = look(view_of(tmp_path), "commits", commits="History").answers
    assert headline.startswith("1 older regression still stands") and "/b/" in headline


@pytest.mark.parametrize("failing", [1, 3])
@pytest.mark.parametrize("status", store.FAILURES)
def test_history_puts_a_failure_first(tmp_path, status, failing):
    for day in range(6):
        rows = cases()
        if day >= 6 - failing:
            rows[-1].update(status=status, reason="planted")
        write(tmp_path, f"run{day}", rows, day=day)
    page = look(view_of(tmp_path), "commits", commits="History")
    assert names(page.answers[0].partition(".")[0], "embedlab")
    what, case, impl, since, _ = page.tables[0][0]
    assert (what.text, case.text, impl.text) == (status, rows[-1]["case"], "embedlab")
    assert since.text.startswith(f"{6 - failing:04d}") and numbers(since.text)[-1] == failing
    assert page.chosen["case"] == case.text and not any(map(ratios, page.sentences()))


def test_history_opens_on_all_cases_and_marks_the_steps_commit(tmp_path):
    for day in range(8):
        write(tmp_path, f"run{day}", cases(1, "ab") + cases(1 if day < 5 else 8, "c"), day=day)
    mean, stepped = look(view_of(tmp_path), "commits", commits="History").figures["History"]
    ours = mean.points[mean.points["impl"] == "embedlab"]
    assert ours["y"].tolist() == pytest.approx([1] * 5 + [2] * 3)
    assert stepped.marks == [(5, "embedlab")] and stepped.ticks[5] == "0005ccccc"
