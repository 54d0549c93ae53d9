import pytest

from suites.catalog import plugins, registry


@pytest.fixture
def own_registry(monkeypatch):
    """Whatever the test registers is forgotten afterwards."""
    registry.load()
    for suite, entries in registry.IMPLEMENTATIONS.items():
        monkeypatch.setitem(registry.IMPLEMENTATIONS, suite, dict(entries))
    monkeypatch.setattr(plugins, "_loaded", set())
