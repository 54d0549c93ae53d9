import pandas as pd
import pytest

from suites.comparison import ComparisonError, compare_runs, list_comparisons, read_comparison, summary
from suites.results.comparisons import write_comparison
from tests.compare.helpers import row, run

GPU = {"device": "cuda:0", "device_name": "Some GPU"}


def compare(base, head, **options):
    return compare_runs(run(base), run(head), **options).iloc[0]


@pytest.mark.parametrize(
    ("change", "gates"),
    [
        ({}, []),
        ({"peak_bytes": 4097}, ["peak"]),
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


def test_luck_is_not_gated():
    atomic = {"impl": "embedlab-index-add"}
    assert not compare(row(**atomic), row(**atomic, deterministic=False, digest="bb")).regression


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
