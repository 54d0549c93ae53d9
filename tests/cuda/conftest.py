import pytest

from suites.gpu_check import tuning
from tests.cuda import emulator
from tests.cuda.sanitized import Driver


@pytest.fixture(scope="session")
def driver(slow_builds, tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def emulated_knobs(monkeypatch):
    """Makes `tuning.tuned` set the knobs of the emulated kernels."""
    path = emulator.library_path()
    monkeypatch.setattr(tuning, "_path", lambda: path)
