from dataclasses import replace

import pytest

from suites.diagnosis import session, timer, turns
from suites.diagnosis.workers import Workers

WORTH_TRYING = session._Session._worth_trying


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    for name in ("SURVEY", "CONFIRMATION"):
        monkeypatch.setattr(turns, name, turns.Effort(2, 2, 0))
    monkeypatch.setattr("suites.diagnosis.survey._WATCHED_S", 0)
    monkeypatch.setattr("gc.collect", lambda *_: 0)  # with torch loaded, it is most of a small diagnosis
    monkeypatch.setattr(
        session._Session, "_worth_trying", lambda self: [r for r in WORTH_TRYING(self) if not r.compiles]
    )


@pytest.fixture
def untimed(monkeypatch):
    """Every remedy that passes its check is said to be twice as fast."""
    figures = {"time_s": 1, "baseline_s": 2, "speedup": 2, "speedup_low": 2, "speedup_high": 2, "pairs": 6}
    monkeypatch.setattr(turns, "paired", lambda outcome, *_: replace(outcome, **figures))
    monkeypatch.setattr(timer.Timer, "_turn", lambda *_: None)
    monkeypatch.setattr("suites.results.diagnoses.Diagnosis.lookups_matter", True)


@pytest.fixture
def unforked(monkeypatch):
    """As on a machine with a GPU."""
    monkeypatch.setattr(Workers, "of_caller", lambda _, timeout_s: Workers({}, timeout_s))


@pytest.fixture
def plant(monkeypatch):
    """Gives the diagnosis these remedies in place of its own."""
    return lambda *planted: monkeypatch.setattr(session._Session, "_worth_trying", lambda _: planted)
