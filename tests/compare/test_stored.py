import pandas as pd
import pytest

from suites.comparison import live
from suites.comparison.listing import Changes
from suites.model.config import Selection
from suites.model.errors import ComparisonError
from suites.model.measurement import NOT_RUN
from suites.results.comparisons import list_comparisons, read_comparison, summary, tabulate, write_comparison
from suites.results.unpaired import compare_runs
from tests.compare.helpers import row, run

GPU = {"device": "cuda:0", "device_name": "Some GPU"}


def compare(base, head, **options):
    return compare_runs(run(base), run(head), **options).iloc[0]


@pytest.mark.parametrize(
    ("change", "gates"),
    [
        ({}, []),
        ({"peak_bytes": 4097}, []),
        ({"peak_bytes": 5097}, ["peak"]),
        ({"peak_bytes": 64}, []),
        ({"peak_bytes": None}, []),
        ({"deterministic": False, "digest": "bb"}, ["determinism"]),
        ({"deterministic": None}, []),
        ({"digest": "bb"}, ["bits"]),
        ({"digest": "bb", "rel_error": 1e-5}, ["bits", "accuracy"]),
        ({"digest": "bb", "input_digest": "other"}, []),
        *(
            ({"status": s}, ["fails"])
            for s in ("wrong", "crashed", "timeout", "out_of_memory", "unsupported")
        ),
        ({"status": "skipped"}, []),
        ({"status": "inexact", "deterministic": False, "rel_error": 0.5}, ["fails"]),
        ({"status": "inexact"}, []),
        (GPU | {"peak_bytes": 10**6}, []),
        (GPU | {"digest": "bb"}, ["bits"]),
        (GPU | {"status": "wrong"}, ["fails"]),
        (GPU | {"status": "out_of_memory"}, []),
    ],
)
def test_gates(change, gates):
    result = compare(row(), row(**change))
    assert list(result.gates) == gates
    assert result.regression == bool(gates)


@pytest.mark.parametrize("impl", ["embedlab", "mine"])
@pytest.mark.parametrize("before", [None, "unsupported", "skipped", "out_of_memory", "wrong", "crashed"])
@pytest.mark.parametrize("after", ["wrong", "crashed", "timeout", "out_of_memory"])
def test_every_newly_failing_row_fails_the_gate(impl, before, after):
    base = [row(impl=impl, status=before)] if before else []
    table = compare_runs(run(row(impl="torch"), *base), run(row(impl="torch"), row(impl=impl, status=after)))
    failed = table.loc[table["regression"], "impl"]
    assert list(failed) == ([] if before == after else [impl])
    assert summary(table).startswith("No regression" if before == after else "1 regression")


@pytest.mark.parametrize(
    "added",
    [
        {"status": "ok"},
        {"status": "unsupported"},
        {"status": "skipped"},
        {"status": "out_of_memory", "reason": NOT_RUN + "it needs 9 TB"},
        {"status": "wrong", "impl": "fbgemm"},
        {"status": "wrong", "impl": "torch"},
    ],
)
def test_a_new_row_that_is_no_fault_of_the_commit_passes(added):
    assert not compare_runs(run(row()), run(row(), row("gather/added", **added)))["regression"].any()


def test_a_row_that_only_the_head_lists_is_not_excused_by_the_bases_kernels():
    wrong, unmeasured = ("gather/a", "embedlab"), ("gather/b", "embedlab")
    base, head = ({wrong: row(wrong[0], status="wrong", origin="ours")} for _ in range(2))
    live._apply(Changes(new={wrong, unmeasured}), base, head, {})
    table = tabulate(base, head, {}, "paired", 0.03, [])
    assert table[["case", "verdict", "regression"]].to_numpy().tolist() == [
        ["gather/a", "new", True],
        ["gather/b", "new", False],
    ]


def test_luck_is_not_gated():
    atomic = {"impl": "embedlab-index-add"}
    assert not compare(row(**atomic), row(**atomic, deterministic=False, digest="bb")).regression
    assert not compare(
        row(**atomic, rel_error=0.02), row(**atomic, status="inexact", rel_error=0.08)
    ).regression
    assert compare(row(**atomic, rel_error=0.002), row(**atomic, status="inexact", rel_error=0.08)).regression


def test_stock_may_differ_between_devices():
    result = compare(row(impl="torch"), row(impl="torch", digest="bb", **GPU))
    assert not result.regression
    assert "bits differ" in result.reason


@pytest.mark.parametrize(("time", "verdict"), [(2e-3, "slower"), (5e-4, "faster"), (1.1e-3, "inconclusive")])
def test_unpaired_times_allow_for_process_bias(time, verdict):
    result = compare(row(), row(time=time))
    assert result.verdict == verdict
    assert result.ratio_low < result.ratio == pytest.approx(time / 1e-3)
    assert "weaker evidence" in result.notes[0]


@pytest.mark.parametrize(
    "change", [GPU, {"threads": 8}, {"allocator": "system"}, {"hardware_fingerprint": "x"}]
)
def test_times_are_withheld_across_hardware(change):
    result = compare(row(), row(time=1, **change))
    assert (result.verdict, result.regression) == ("inconclusive", False)
    assert pd.isna(result.ratio)
    assert "withheld" in result.notes[1]


def test_new_and_removed_cases_are_listed():
    base = run(row("gather/old"), row("gather/fixed", status="unsupported"))
    table = compare_runs(base, run(row("gather/added"), row("gather/fixed")))
    verdicts = dict(zip(table["case"], table["verdict"], strict=True))
    assert verdicts == {"gather/old": "removed", "gather/fixed": "new", "gather/added": "new"}
    assert summary(table) == "No case ran on both sides: 2 new, 1 removed."


@pytest.mark.parametrize(
    ("peak", "tolerance", "fails"),
    [(101, 0.01, False), (102, 0.01, True), (102, 0.05, False), (100.000001, 0, True)],
)
def test_the_peak_may_grow_by_its_tolerance(peak, tolerance, fails):
    base, head = row(peak_bytes=10**8), row(peak_bytes=round(peak * 10**6))
    assert compare(base, head, peak_tolerance=tolerance).regression == fails


def test_only_what_was_compared_is_counted():
    broken = row("gather/broken", status="crashed")
    base = run(row("gather/a"), row("gather/b"), row("gather/inputs"), row("gather/old"), broken)
    head = run(
        row("gather/a"),
        row("gather/b", time=1.12e-3),
        row("gather/inputs", input_digest="x"),
        row("gather/added"),
        broken,
    )
    first, large, rest, largest = summary(compare_runs(base, head)).split(". ")
    assert first == "No regression shown among 2 compared: 2 inconclusive"
    assert large == "Still inconclusive: 1 large change"
    assert largest.startswith("The largest slowdown: ") and "on gather/b takes 12% longer, but " in largest
    assert set(rest.removeprefix("Not compared: ").split(", ")) == {
        "1 new",
        "1 removed",
        "1 with the time withheld",
        "1 ok on neither side",
    }
    assert summary(compare_runs(run(row()), run(row(**GPU)))).startswith("No time was compared")


BUSY = {"samples_s": [1] * 8, "contended_samples": 7}
THROTTLED = {"throttled_samples": 8, "throttle_reasons": "sw_power_cap"}


@pytest.mark.parametrize(
    ("fault", "remark", "verdict"),
    [
        (BUSY, "was timed on a busy machine", "inconclusive"),
        (THROTTLED, "was throttled (sw_power_cap)", "inconclusive"),
        ({"other_processes": 1}, "shared its GPU", "inconclusive"),
        ({"samples_s": [1, 1, 1, 6, 1, 1, 5, 1]}, "has samples that scatter", "slower"),
        ({"drift": 0.77}, "has samples that drift", "slower"),
        ({"samples_s": [1] * 7 + [6], "contended_samples": 1}, None, "slower"),
    ],
)
def test_a_fault_is_named_and_excuses_only_the_side_that_it_slowed(fault, remark, verdict):
    result = compare(row(), row(time=1.9e-3) | fault)
    assert result.verdict == verdict and result.regression == (verdict == "slower")
    assert result.reason.partition("; ")[2] == (f"the head {remark}" if remark else "")
    assert any(note.startswith("The head") for note in result.notes) == (verdict == "inconclusive")
    assert compare(row() | fault, row(time=1.9e-3)).verdict == "slower"


def raced(stock_ms, ours_ms, **changes):
    return run(row(impl="torch", time=stock_ms / 1e3, **changes), row(time=ours_ms / 1e3, **changes))


def verdicts_of(base, head, **options):
    return dict(compare_runs(base, head, **options)[["impl", "verdict"]].to_numpy())


@pytest.mark.parametrize("same", [{"dirty": False}, {"dirty": True, "code_fingerprint": "f"}])
def test_the_same_code_never_regresses_however_busy_the_machine(same):
    table = compare_runs(raced(1, 1, **same), raced(2, 9, **same))
    assert summary(table).startswith("No regression among 2 compared: 2 same code")
    assert "it took 2× as long in the head" in " ".join(table["notes"][0])
    assert table["head_time_s"].tolist() == [2e-3, 9e-3] and table["ratio"].tolist() == [2, 4.5]


@pytest.mark.parametrize("change", [{"dirty": True}, {"commit": "d" * 40}, {"compiler": "g++ 15"}])
def test_other_code_can_regress_but_stock_cannot(change):
    head = raced(2, 9, **{"dirty": False} | change)
    assert verdicts_of(raced(1, 1, dirty=False), head) == {"embedlab": "slower", "torch": "same code"}


def test_a_plug_in_is_the_same_only_if_its_own_commit_is():
    def runs(**plugin):
        return (run(row(impl="mine", time=t, dirty=False, code_fingerprint="f", **plugin)) for t in (1, 2))

    assert verdicts_of(*runs()) == {"mine": "slower"}
    assert verdicts_of(*runs(plugin_commit="p", plugin_dirty=False)) == {"mine": "same code"}


@pytest.mark.parametrize(
    ("stock_ms", "ours_ms", "verdict"),
    [
        (2, 2, "inconclusive"),  # the machine was slow
        (0.5, 1, "inconclusive"),  # a stray time of stock's
        (1, 1.3, "slower"),
        (0.7, 0.5, "faster"),
    ],
)
def test_stock_is_the_control_even_where_a_filter_hides_it(stock_ms, ours_ms, verdict):
    asked = Selection(impl=["embedlab"])
    assert verdicts_of(raced(1, 1), raced(stock_ms, ours_ms), asked=asked) == {"embedlab": verdict}


def test_another_torch_is_no_control():
    table = compare_runs(raced(1, 1, dirty=False), raced(2, 2, dirty=False, torch_version="2.16.0"))
    assert set(table["verdict"]) == {"slower"} and "control is missing in 1 of 1" in table["notes"][0][1]


def test_the_controls_luck_with_its_bits_is_no_regression():
    table = compare_runs(raced(1, 1, dirty=False), raced(1, 1, dirty=False, deterministic=False))
    assert table.loc[table["regression"], "impl"].tolist() == ["embedlab"]


def test_runs_are_never_pooled():
    with pytest.raises(ComparisonError, match="one run"):
        compare_runs(run(row(), row(run_id="other")), run(row()))


def test_round_trip(tmp_path):
    table = compare_runs(run(row(), row("gather/old")), run(row(digest="bb")))
    path = write_comparison(table, tmp_path)
    assert list_comparisons(tmp_path) == [path]
    pd.testing.assert_frame_equal(read_comparison(path), table)


def test_bad_files_are_named(tmp_path):
    newer = write_comparison(compare_runs(run(row()), run(row())).assign(comparison_schema=2), tmp_path)
    (tmp_path / "cut.parquet").write_bytes(newer.read_bytes()[:100])
    run(row()).to_parquet(tmp_path / "run.parquet")
    for path, cause in ((newer, "newer"), ("cut.parquet", "not readable"), ("run.parquet", "not a stored")):
        with pytest.raises(ComparisonError, match=cause):
            read_comparison(tmp_path / path)
