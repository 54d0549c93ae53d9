from dataclasses import replace

import pytest

from suites.diagnosis import turns


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    for name in ("SURVEY", "CONFIRMATION"):
        monkeypatch.setattr(turns, name, turns.Effort(6, 0, 6, 0))
    for name in ("_TURN_S", "_SETTLING_S"):
        monkeypatch.setattr(turns, name, 1e-9)
    monkeypatch.setattr("gc.collect", lambda *_: 0)  # with torch loaded, it is most of a small diagnosis


@pytest.fixture
def untimed(monkeypatch):
    """Every remedy that passes its check is said to be twice as fast."""
    figures = {"time_s": 1, "baseline_s": 2, "speedup": 2, "speedup_low": 2, "speedup_high": 2, "pairs": 6}
    monkeypatch.setattr(turns, "paired", lambda outcome, *_: replace(outcome, **figures))
    monkeypatch.setattr("suites.diagnosis.session._Session._peak", lambda *_: None)
    monkeypatch.setattr("suites.results.diagnoses.Diagnosis.lookups_matter", True)


@pytest.fixture
def plant(monkeypatch):
    """Gives the diagnosis these remedies in place of its own."""
    return lambda *planted: monkeypatch.setattr("suites.diagnosis.session.remedies", lambda *_: planted)
