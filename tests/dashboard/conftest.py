import sys

import pytest

from tests.dashboard.browser import ROOT, TIMEOUT_S
from tests.dashboard.generated import generate
from tests.dashboard.helpers import ops, studies, write


@pytest.fixture
def results(tmp_path):
    """Two runs of one machine. In the newer, embedlab takes twice as long."""
    write(tmp_path, "old", ops(ours_ms=0.5), day=1)
    write(tmp_path, "new", ops() + studies(), day=2)
    return tmp_path


@pytest.fixture(scope="session", params=range(8))
def generated(request, tmp_path_factory):
    return generate(tmp_path_factory.mktemp("generated"), request.param)


@pytest.fixture
def visit(monkeypatch):
    """Open the app on a folder, with these URL parameters."""
    testing = pytest.importorskip("streamlit.testing.v1")

    def visit(folder, **parameters):
        monkeypatch.setattr(sys, "argv", ["app.py", str(folder)])
        monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # Streamlit replaces it
        app = testing.AppTest.from_file(str(ROOT / "dashboard" / "app.py"), default_timeout=TIMEOUT_S)
        app.query_params.update(parameters)
        app.run()
        assert not app.exception
        return app

    return visit
