import pytest

from dashboard.views.repeats import across_devices
from dashboard.views.scaling import sweep
from suites import store
from suites.model.measurement import columns
from suites.results import ranking, released
from tests.dashboard.helpers import row


def run(*rows):
    return ranking.enrich(
        store.to_table(
            [
                {"run_id": "r", **columns(released.role(entry["suite"], entry["impl"])), **entry}
                for entry in rows
            ]
        ).to_pandas()
    )


def fastest(*rows, **options):
    return ranking.pick(run(*rows), "time_median_s", **options)


@pytest.mark.parametrize("status", [status for status in store.STATUSES if status != "ok"])
@pytest.mark.parametrize("column", ["time_median_s", "peak_bytes"])
def test_only_ok_rows_win(status, column):
    rows = run(row("torch"), row("other", 0.1, peak_bytes=1, status=status))
    assert ranking.pick(rows, column).impl == "torch"
    assert rows["speedup"].isna().tolist() == [False, True]


def test_one_failure_loses_the_whole_race():
    elsewhere = [row("torch", workload="b"), row("other", status="crashed", workload="b")]
    assert fastest(row("torch"), row("other", 0.01), *elsewhere).impl == "torch"


def test_speedup_is_a_geometric_mean():
    best = fastest(
        row("torch", 2), row("embedlab"), row("torch", 8, workload="b"), row("embedlab", workload="b")
    )
    assert (best.impl, best.ratio, best.cases) == ("embedlab", pytest.approx(1 / 4), 2)


def test_entering_only_the_easy_case_does_not_win():
    both = [row(impl, ms, workload=name) for name in "ab" for impl, ms in (("torch", 3), ("embedlab", 1))]
    assert fastest(*both, row("picky", 0.5, workload="a")).impl == "embedlab"


@pytest.mark.parametrize("flag", [False, None])
def test_deterministic_needs_evidence(flag):
    rows = row("torch", 2), row("other", deterministic=flag)
    assert (fastest(*rows).impl, fastest(*rows, deterministic=True).impl) == ("other", "torch")


def test_near_equal_times_tie():
    rows = row("torch", 1.025), row("embedlab", 1)
    assert (fastest(*rows).impl, fastest(*rows).level) == ("torch", ["embedlab"])
    assert ranking.duels(run(*rows))["verdict"].tolist() == ["too close to call"]


def test_a_peer_beating_us_is_a_loss_even_when_we_beat_stock():
    duel = ranking.duels(run(row("torch", 8), row("fbgemm", 1), row("embedlab", 2))).iloc[0]
    assert (duel["verdict"], duel["impl_rival"], duel["lead"]) == ("slower", "fbgemm", 0.5)


def test_dense_and_sparse_gradients_duel_alike():
    times = {"torch": 1, "embedlab": 3, "torch-sparse": 9, "embedlab-sparse": 2}
    duels = ranking.duels(run(*(row(impl, ms, sparse="coalesced") for impl, ms in times.items())))
    assert duels[["impl", "impl_rival", "verdict"]].values.tolist() == [
        ["embedlab-sparse", "torch", "slower"]
    ]


def test_devices_compare_only_on_equal_inputs():
    cpu = run(*(row(impl) for impl in "abcd"))
    gpu = run(row("a"), row("b", digest="other"), row("c", input_digest="other"))
    assert across_devices(cpu, gpu).astype(str).fillna("").tolist() == ["True", "False", "", ""]


def test_a_line_joins_only_cases_that_differ_along_its_axis():
    more, wider = {"workload": "more", "lookups": 9000}, {"workload": "wider", "lookups": 9000, "dim": 8}
    hot = {"workload": "hot", "hottest_share": 1.0}
    series = sweep(run(*(row("torch", **shape) for shape in ({}, more, wider, hot))), "lookups")["series"]
    assert series[0] == series[1] and series.nunique() == 3


def test_lucky_repeats_are_not_determinism():
    rows = run(
        row("torch", 9),
        row("embedlab-index-add"),
        row("other"),
        row("other", workload="b", deterministic=False),
    )
    assert (
        ranking.pick(rows[rows["workload"] == "small"], "time_median_s", deterministic=True).impl == "torch"
    )


def test_rows_and_bag_size_are_axes_of_a_sweep():
    shapes = [(rows, bags, share) for rows, share in ((100, 0.19), (10**6, 0.07)) for bags in (4096, 64)]
    timed = run(*(row("torch", workload=f"{r}-{b}", rows=r, bags=b, hottest_share=s) for r, b, s in shapes))
    for column, ends in (("rows", [100, 10**6]), ("bag_size", [1, 64])):
        assert [sorted(line["x"]) for _, line in sweep(timed, column).groupby("series")] == [ends, ends]


def test_a_training_step_is_our_best_set_up_against_any_rivals():
    step = {"suite": "training_step", "phase": "step"}
    times = {"torch": 9, "torch-sparse": 3, "fbgemm": 4, "embedlab": 8, "embedlab-sparse": 2}
    duel = ranking.duels(run(*(row(impl, ms, **step) for impl, ms in times.items()))).iloc[0]
    assert (duel["impl"], duel["impl_rival"], duel["verdict"]) == (
        "embedlab-sparse",
        "torch-sparse",
        "faster",
    )
