import itertools
import re
import subprocess
import sys

import pytest

from suites.model.measurement import columns
from suites.results import findings, released
from suites.results.schema import to_table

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
    return to_table(shared | columns(released.role(suite, row["impl"])) | row for row in rows).to_pandas()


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
    assert findings.finding("gradient_penalty", rows) == findings.Finding(
        "What does a deterministic backward cost?",
        "The deterministic backward was slower in 1 of 2 cases. "
        "With embedlab the step takes 0.5× to 1.5× as long as with embedlab-index-add, its fastest rival.",
        (
            ("Lookups on the hottest row", "0.1% to 100%"),
            ("embedlab", "1 ms to 3 ms, spread at most 0%, at most 1 distinct result"),
            ("embedlab-index-add", "2 ms, spread at most 50%, at most 9 distinct results"),
        ),
    )


def swept(library, speedups):
    for share, speedup in speedups.items():
        columns = {"case": str(share), "op": "gather", "share_touched": share}
        yield row(library, speedup, **columns)
        yield row(f"{library}-sparse", 1, **columns)


@pytest.mark.parametrize(
    ("speedups", "crossover"),
    [
        ({0.01: 4, 1: 0.25}, 0.1),
        ({0.001: 0.9, 0.01: 4, 1: 0.25}, None),
        ({0.01: 0.62, 1: 1.03}, None),
        ({0.01: 4, 1: 2}, None),
        ({0.01: 0.9, 1: 0.1}, None),
    ],
)
def test_crossover(speedups, crossover):
    rows = frame("label_smoothing", *swept("torch", speedups))
    assert findings.crossover(findings.sweep(rows)) == pytest.approx(crossover)
    ((_, figure),) = findings.finding("label_smoothing", rows).figures
    assert ("breaks even at about 10%" in figure) == bool(crossover)


# A speed-up, how far each side's interval reaches, and what may be said of it.
KINDS = [(0.62, 1.01, "does not pay"), (1.02, 1.001, "close"), (1.3, 1.2, "close"), (2, 1.01, "pays")]


@pytest.mark.parametrize("kinds", list(itertools.product(KINDS, repeat=2)))
def test_sparse_is_said_to_pay_only_where_it_clearly_does(kinds):
    rows, expected = [], {}
    for share, (speedup, reach, verdict) in zip((0.01, 1), kinds, strict=True):
        for entry in swept("torch", {share: speedup}):
            time = entry["time_median_s"]
            rows.append(entry | {"time_low_s": time / reach, "time_high_s": time * reach})
        expected.setdefault(verdict, []).append(f"{share:.0%}")
    found = findings.finding("label_smoothing", frame("label_smoothing", *rows))
    clauses = found.figures[0][1].split("; ")
    for verdict in ("pays", "does not pay", "close"):
        said = [share for clause in clauses if verdict in clause for share in re.findall(r"\d+%", clause)]
        assert said == expected.get(verdict, [])
    paying = expected.get("pays", [])
    assert re.findall(r"\d+%", found.answer) == (paying if len(paying) == 1 else [])
    assert ("every case" in found.answer, "never" in found.answer) == (len(paying) == 2, not paying)
    assert ("close" in found.answer) == ("close" in expected)


def test_libraries_share_a_sentence_only_where_it_is_true_of_both():
    def answer(ours):
        rows = [*swept("torch", {0.01: 0.5, 0.1: 0.4, 1: 0.3}), *swept("embedlab", ours)]
        return findings.finding("label_smoothing", frame("label_smoothing", *rows)).answer

    assert answer({0.01: 0.5, 0.1: 0.4, 1: 0.3}) == "For gather, the sparse gradient was never faster."
    assert answer({0.01: 4, 0.1: 2, 1: 0.3}) == (
        "For gather, embedlab's sparse gradient was faster with up to 10% of the input touched. "
        "For gather, torch's sparse gradient was never faster."
    )


def test_our_ratio_stands_beside_the_published_one():
    size = {"op": "loss", "lookups": 500, "rows": 30_000}
    rows = frame(
        "label_smoothing",
        row("torch", 30, peak_bytes=3 * MB, **size),
        row("torch-sparse", 20, peak_bytes=2 * MB, **size),
    )
    found = findings.finding("label_smoothing", rows)
    assert all(part in found.answer for part in ("500 tokens", "30,000", "1.5× as fast with torch-sparse"))
    assert found.figures[:2] == (("torch", "30 ms and 3 MB"), ("torch-sparse", "20 ms and 2 MB"))
    assert "1.73×" in dict(found.figures)["Published"]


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
    found = findings.finding("index_width", rows)
    assert "from 8 MB to 4 MB" in found.answer and "1.25× to 2× as fast" in found.answer
    assert found.figures == (("Copy to the GPU, pinned", "2× as fast"), ("embedlab forward", "1.25× as fast"))


def test_max_norm():
    rows = frame(
        "max_norm",
        row("torch", 2, peak_bytes=MB, survives_backward=False, ddp_drift=0.25),
        row("torch-clone", 5, peak_bytes=2 * MB, survives_backward=True),
    )
    found = findings.finding("max_norm", rows)
    assert found.answer == (
        "A step takes 2.5× as long with torch-clone, which leaves the table alone, "
        "as with torch, which changes it."
    )
    assert found.figures == (
        ("torch", "2 ms and 1 MB, breaks an earlier use of the weight, DDP replicas drift 0.25 apart"),
        ("torch-clone", "5 ms and 2 MB, keeps an earlier use of the weight"),
    )


@pytest.mark.parametrize("suite", ["gradient_penalty", "label_smoothing", "index_width", "max_norm"])
def test_too_few_rows_give_no_claim(suite):
    for lone in (row("torch", 1, status="wrong"), row("mine", 1)):
        assert findings.finding(suite, frame(suite, lone)).answer.startswith("No finding")


def test_findings_and_profiles_are_read_without_torch():
    code = "import sys, suites.results.findings, suites.profiling, suites.traces\n"
    code += "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
