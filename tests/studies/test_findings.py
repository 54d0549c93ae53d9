import subprocess
import sys

import pytest

from suites.store.schema import to_table
from suites.studies import findings

MB = 10**6


def frame(suite, *rows):
    shared = {
        "suite": suite,
        "case": "c",
        "workload": "w",
        "status": "ok",
        "dtype": "float32",
        "phase": "step",
    }
    return to_table(shared | row for row in rows).to_pandas()


def row(impl, ms, **columns):
    return {"impl": impl, "time_median_s": ms / 1e3, "samples_s": [ms / 1e3] * 3, **columns}


def test_gradient_penalty():
    rows = frame(
        "gradient_penalty",
        row("embedlab", 1, case="a", hottest_share=0.001, distinct_results=1),
        row("embedlab-index-add", 2, case="a", hottest_share=0.001, distinct_results=3),
        row("embedlab", 3, case="b", hottest_share=1, distinct_results=1),
        row("embedlab-index-add", 2, case="b", hottest_share=1, distinct_results=9, samples_s=[1, 2, 3]),
        row("torch", 0.1, case="b", hottest_share=1, status="wrong"),
    )
    assert findings.finding("gradient_penalty", rows) == (
        "With 0.1% to 100% of the lookups on the hottest row, the sorted step takes 0.50x to 1.50x "
        "the time of our index_add; at worst, sorted gave 1 distinct result (time spread 0%), "
        "our index_add 9 distinct results (time spread 50%)."
    )


def swept(library, speedups):
    for share, speedup in speedups.items():
        columns = {"case": str(share), "op": "gather", "share_touched": share}
        yield row(library, speedup, **columns)
        yield row(f"{library}-sparse", 1, **columns)


@pytest.mark.parametrize(
    ("speedups", "crossover", "words"),
    [
        ({0.01: 4, 1: 0.25}, 0.1, "below about 10% touched"),
        ({0.001: 0.9, 0.01: 4, 1: 0.25}, 0.1, "below about 10% touched"),
        ({0.01: 4, 1: 2}, None, "even at 100% touched"),
        ({0.01: 0.9, 1: 0.1}, None, "at no share tried (from 1%)"),
    ],
)
def test_crossover(speedups, crossover, words):
    rows = frame("label_smoothing", *swept("torch", speedups))
    assert findings.crossover(findings.sweep(rows)) == pytest.approx(crossover)
    assert f"{words} for stock's gather" in findings.finding("label_smoothing", rows)


def test_our_ratio_stands_beside_the_published_one():
    size = {"op": "loss", "lookups": 500, "rows": 30_000}
    rows = frame(
        "label_smoothing",
        row("torch", 30, peak_bytes=3 * MB, **size),
        row("torch-sparse", 20, peak_bytes=2 * MB, **size),
    )
    text = findings.finding("label_smoothing", rows)
    assert "500 tokens x 30,000 words" in text
    assert "1.50x as fast in stock (dense 30 ms and 3.0 MB, sparse 20 ms and 2.0 MB)" in text
    assert "1.73x" in text


def test_index_width():
    wide, narrow = (
        {"index_dtype": "int64", "index_bytes": 8 * MB},
        {"index_dtype": "int32", "index_bytes": 4 * MB},
    )
    rows = frame(
        "index_width",
        row("torch", 4, op="copy", copy_kind="pinned", **wide),
        row("torch", 2, op="copy", copy_kind="pinned", **narrow),
        row("embedlab", 5, op="gather", phase="forward", **wide),
        row("embedlab", 4, op="gather", phase="forward", **narrow),
    )
    assert findings.finding("index_width", rows) == (
        "int32 cuts the index bytes from 8.0 MB to 4.0 MB; the copy to the device is 2.00x as fast pinned; "
        "embedlab's ops run 1.25x as fast forward."
    )


def test_max_norm():
    rows = frame(
        "max_norm",
        row("torch", 2, peak_bytes=MB, survives_backward=False, ddp_drift=0.25),
        row("torch-clone", 5, peak_bytes=2 * MB, survives_backward=True),
    )
    assert findings.finding("max_norm", rows) == (
        "Stock in place takes 2 ms and 1.0 MB a step, breaks an earlier use of the weight, "
        "lets DDP replicas drift 0.25 apart; cloning the weight takes 5 ms and 2.0 MB a step, "
        "keeps an earlier use of the weight."
    )


@pytest.mark.parametrize("suite", ["gradient_penalty", "label_smoothing", "index_width", "max_norm"])
def test_too_few_rows_give_no_claim(suite):
    for lone in (row("torch", 1, status="wrong"), row("mine", 1)):
        assert findings.finding(suite, frame(suite, lone)).startswith("No finding")


def test_findings_and_profiles_are_read_without_torch():
    code = "import sys, suites.studies.findings, suites.profiling, suites.traces\n"
    code += "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
