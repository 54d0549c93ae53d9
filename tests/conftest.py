import pytest
import torch


def pytest_addoption(parser):
    parser.addoption(
        "--slow-builds", action="store_true", help="also cross-compile, and build with sanitizers"
    )


@pytest.fixture(scope="session")
def slow_builds(request):
    if not request.config.getoption("--slow-builds"):
        pytest.skip("needs a cross-compiled or sanitizer build: pass --slow-builds")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
