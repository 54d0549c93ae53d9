"""A diagnosis that release 7de5a08 wrote of a table under Adam. Its advice was a hidden second optimizer."""

from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from dashboard import report
from suites.results import diagnoses, diagnosis_text
from tests.dashboard.helpers import text_of

FOLDER = Path(__file__).with_name("7de5a08")
FILE = FOLDER / "diagnoses/20261231-054506-961410-81e7.parquet"


def test_it_opens_with_every_figure_and_its_unsafe_rows_withdrawn(tmp_path):
    stored, now = pq.read_table(FILE).to_pylist(), diagnoses.read(FILE)
    assert [outcome.status for outcome in now.outcomes] == [*["ok"] * 3, "skipped", *["withdrawn"] * 2]
    for row, outcome in zip(stored, now.outcomes, strict=True):
        kept = row.keys() - ({"status", "reason"} if outcome.status == "withdrawn" else set())
        assert all(getattr(outcome, name) == row[name] for name in kept)
    assert (now.code, now.best_speedup) == ("", 1)
    again = diagnoses.read(diagnoses.write(now, tmp_path))
    assert diagnosis_text.as_text(again) == diagnosis_text.as_text(now)


def test_a_second_optimizer_that_claimed_the_same_mathematics_is_withdrawn_too(tmp_path, monkeypatch):
    """As that of a fused Adagrad did."""
    old = diagnoses.read(FILE)
    claimed = replace(old.outcomes[-1], status="ok", changes=None)
    monkeypatch.setattr(diagnoses, "VERSION", 1)
    path = diagnoses.write(replace(old, outcomes=(old.outcomes[0], claimed)), tmp_path)
    assert diagnoses.read(path).outcomes[1].status == "withdrawn"


def test_nothing_shown_of_it_repeats_the_advice_or_overstates_the_check(tmp_path):
    old, page = diagnoses.read(FILE), tmp_path / "report.html"
    (tmp_path / diagnoses.FOLDER).mkdir()
    (tmp_path / diagnoses.FOLDER / FILE.name).write_bytes(FILE.read_bytes())
    assert report.main([str(tmp_path), f"--out={page}"]) == 0
    for text in (diagnosis_text.as_text(old), diagnosis_text.as_html(old), text_of(page.read_text())):
        assert "Withdrawn as unsafe" in text and "Change nothing" in text and "An earlier version" in text
        assert "for_tables" not in text and "The step repeats" not in text
