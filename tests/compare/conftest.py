import pytest


@pytest.fixture(autouse=True)
def no_step_summary(monkeypatch):
    """Keep planted regressions out of the summary of the workflow that runs these tests."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
