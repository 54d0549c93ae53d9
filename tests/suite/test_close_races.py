"""The rule for who is faster, what more processes do to it, and the cautions that are left."""

import numpy as np
import pandas as pd
import pytest

from suites import store
from suites.model.measurement import Times, columns
from suites.results import close_races, processes, ranking, released, verdicts
from suites.results.cautions import cautions
from suites.results.verdicts import CLOSE, FASTER, SLOWER

ROUGH = {"samples_s": [1, 1, 2, 2, 2, 2, 2, 2]}  # for a median of 2


def times(seconds, **changes):
    fields = {"time_median_s": seconds, "time_low_s": 0.99 * seconds, "time_high_s": 1.01 * seconds}
    fields |= {"clock": "wall", "samples_s": [seconds] * 8, "wall_median_s": seconds, "calls_per_sample": 1}
    unknown = ("wall_samples_s", "page_faults", "contended_samples", "throttled_samples", "throttle_reasons")
    return Times(**fields | dict.fromkeys((*unknown, "drift")) | changes)


def row(impl, seconds, case="a", suite="embedding", **changes):
    about = {"schema_version": store.SCHEMA_VERSION, "run_id": "r", "status": "ok", "device": "cpu"}
    about |= {"suite": suite, "case": case, "phase": "backward"}
    return (
        dict.fromkeys(store.COLUMNS) | about | columns(released.role(suite, impl), times(seconds)) | changes
    )


def run(*rows):
    return ranking.enrich(store.to_table(rows).to_pandas())


def timed_in(*seconds, case="a"):
    """A case's rows, from stock's and our time in each process."""
    rows = [row("torch", seconds[0][0], case), row("embedlab", seconds[0][1], case)]
    for stock, ours in seconds[1:]:
        processes.add(rows, {"torch": times(stock), "embedlab": times(ours)})
    return rows


def verdict_of(rows):
    (verdict,) = ranking.duels(run(*rows))["verdict"]
    return verdict


@pytest.mark.parametrize(
    ("ratio", "low", "high", "verdict"),
    [
        (1.04, 1.001, 1.1, SLOWER),
        (0.96, 0.9, 0.999, FASTER),
        (1.02, 1.02, 1.02, CLOSE),
        (0.98, 0.98, 0.98, CLOSE),
        (2, 1, 4, CLOSE),
        (0.5, 0.2, 1, CLOSE),
        (2, None, None, CLOSE),
        (0.5, np.nan, np.nan, CLOSE),
    ],
)
def test_a_verdict_needs_the_threshold_and_the_interval(ratio, low, high, verdict):
    assert verdicts.decide(ratio, low, high) == verdict
    assert verdicts.decide(ratio, low, high, threshold=1.5) == CLOSE


@pytest.mark.parametrize("ours", [0.5, 0.85, 0.88, 1, 1.13, 1.17, 2])
def test_every_ranking_of_one_case_agrees(ours):
    rows = run(row("torch", 1), row("embedlab", ours))
    (verdict,) = ranking.duels(rows)["verdict"]
    best = ranking.pick(rows, "time_median_s")
    assert verdict == (FASTER if ours < 0.87 else SLOWER if ours > 1.15 else CLOSE)
    assert best.impl == ranking.winners(rows)["impl"][0] == ("embedlab" if verdict == FASTER else "torch")
    assert bool(best.level) == ranking.behind_the_fastest(rows)["level"].all() == (verdict == CLOSE)
    assert verdicts.of_totals(rows[1:], rows[:1]) == ranking.against(rows, "torch")["verdict"][1] == verdict


def test_a_small_gain_over_many_cases_is_clear_where_one_case_is_not():
    rows = [
        row(impl, time, str(case)) for case in range(9) for impl, time in (("torch", 1), ("embedlab", 0.9))
    ]
    assert set(ranking.duels(run(*rows))["verdict"]) == {CLOSE}
    assert ranking.pick(run(*rows), "time_median_s").impl == "embedlab"


def test_what_slows_a_whole_process_hides_no_gap():
    rows = timed_in(*((slowness, 0.9 * slowness) for slowness in (2, 1, 0.7, 1, 1.5, 1, 0.9, 3)))
    stock, ours = rows
    assert ours["time_median_s"] / stock["time_median_s"] == pytest.approx(0.9) and verdict_of(rows) == FASTER
    assert (stock["processes"], stock["process_times_s"][:3]) == (8, [2, 1, 0.7])
    assert stock["process_spread"] == pytest.approx(0, abs=1e-9)
    # Its own time is still uncertain, and its samples are those of a typical process.
    assert (
        stock["time_low_s"]
        < 0.9
        < 1
        <= stock["time_median_s"]
        == stock["wall_median_s"]
        < stock["time_high_s"]
    )
    assert stock["samples_s"] == [1] * 8


def test_one_stray_process_is_outvoted():
    assert verdict_of(timed_in((1, 2))) == SLOWER
    assert verdict_of(timed_in((1, 2), *[(1, 0.8)] * 5)) == FASTER


def test_throttling_in_any_process_is_kept():
    rows = [row("torch", 1, throttled_samples=2, throttle_reasons="heat")]
    for taken in (times(2, throttled_samples=3, throttle_reasons="power"), times(2, throttled_samples=0)):
        processes.add(rows, {"torch": taken})
    assert (rows[0]["throttled_samples"], rows[0]["throttle_reasons"]) == (5, "heat,power")


def simulated(gaps, spread, seed):
    """A run whose close races are timed again until none is left. Each process has a planted bias."""
    chance = np.random.default_rng(seed)

    def process(case):
        return np.exp(chance.normal(0, 0.15) + chance.normal(0, spread, 2)) * (1, gaps[int(case)])

    cases = {str(case): timed_in(process(case), case=str(case)) for case in range(len(gaps))}
    rows = [entry for case in cases.values() for entry in case]
    while again := close_races.to_time_again(run(*rows)):
        for case in again:
            processes.add(
                cases[case], dict(zip(("torch", "embedlab"), map(times, process(case)), strict=True))
            )
        usual = processes.usual_spread(rows)
        for entry in rows:
            entry["usual_spread"] = usual
    return run(*rows)


@pytest.mark.parametrize("spread", [0.02, 0.06])
def test_ties_stay_ties_and_small_gaps_come_out(spread):
    rows = simulated([1] * 60 + [0.88] * 20 + [0.3] * 5, spread, seed=1)
    found = ranking.duels(rows).set_index("case")["verdict"][list(map(str, range(85)))].to_numpy()
    assert (found[:60] != CLOSE).sum() <= 3 and set(found[60:]) == {FASTER}
    assert rows["usual_spread"][0] == pytest.approx(spread, rel=0.25)
    assert set(rows.loc[rows["case"].astype(int) >= 80, "processes"]) == {2}


def test_the_most_pressing_and_then_the_quickest_is_timed_again_first():
    clear = [row("torch", 9, "clear"), row("embedlab", 1, "clear")]
    rough = [row("torch", 9, "rough"), row("embedlab", 2, "rough", **ROUGH)]
    misleading = [row("torch", 1.2, "misleading"), row("embedlab", 2, "misleading", **ROUGH)]
    barely, slow = timed_in((0.1, 0.08), case="barely"), timed_in((50, 50), case="slow tie")
    rows = [*clear, *rough, *misleading, *barely, *slow, *timed_in((5, 5), case="tie")]
    assert close_races.to_time_again(run(*rows)) == ["tie", "slow tie", "misleading", "barely"]
    lost = timed_in((1, 9), case="lost")
    assert close_races.to_time_again(run(*lost, *rows))[-2:] == ["barely", "lost"]
    assert close_races.to_time_again(run(*clear, *rough)) == ["rough", "clear"]
    assert close_races.to_time_again(run(*timed_in(*[(1, 1.2), (1.2, 1)] * 16))) == []


def test_a_studys_own_races_are_timed_again():
    def study(**seconds):
        confirmed = {"suite": "label_smoothing", "processes": 2}
        rows = (row(impl.replace("_", "-"), time, **confirmed) for impl, time in seconds.items())
        return close_races.to_time_again(run(*rows))

    assert study(torch=8, torch_sparse=4, embedlab=2, embedlab_sparse=1) == []
    assert study(torch=8, torch_sparse=8, embedlab=2, embedlab_sparse=1) == ["a"]


def cautioned(*rows):
    return [list(caution.rows["impl"]) for caution in cautions(run(*rows))]


def test_a_rough_row_gets_a_caution_only_where_it_decides_a_race():
    rough = row("torch", 2, **ROUGH)
    assert cautioned(rough, row("embedlab", 0.5)) == []  # it loses at its quickest too
    assert cautioned(rough, row("embedlab", 3)) == []  # and wins as it is
    assert cautioned(rough, row("embedlab", 2)) == []  # nothing was claimed
    assert cautioned(rough, row("embedlab", 1.2)) == [["torch"]]
    assert cautioned(rough | {"processes": 3}, row("embedlab", 1.2, processes=3)) == []
    assert cautioned(rough, row("fbgemm", 1.8), row("embedlab", 1.2)) == [["torch"]]  # it hid the best rival
    (caution,) = cautions(run(rough, row("embedlab", 1.2)))
    assert "1 row" in caution.text and "torch on a" in caution.text


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"contended_samples": 5}, "busy"),
        ({"throttled_samples": 1}, "throttled"),
        ({"other_processes": 1}, "open"),
    ],
)
def test_a_fault_without_a_bound_gets_a_caution_in_any_race(fault, said):
    rows = [row("torch", 9, **fault), row("embedlab", 1), row("torch", 1, "alone", **fault)]
    (caution,) = cautions(store.to_table(rows).to_pandas())
    assert caution.rows[["case", "impl"]].to_numpy().tolist() == [["a", "torch"]] and said in caution.text


@pytest.mark.parametrize(
    ("allocator", "peak", "named"), [("system", 25, 1), ("system", 24, 0), ("retained", 25, 0)]
)
def test_huge_pages_are_named_only_where_they_are_asked_for(allocator, peak, named):
    heap = {"allocator": allocator, "peak_bytes": 2**peak}
    assert cautioned(row("torch", 2, **heap), row("embedlab", 1, **heap)) == [["embedlab"]] * named


def test_a_run_with_nothing_timed_needs_nothing():
    rows = run(row("torch", 1, status="wrong"), row("embedlab", 1, time_median_s=None, samples_s=None))
    assert close_races.to_time_again(rows) == list(cautions(rows)) == []
    assert pd.isna(rows["speedup"]).all()
