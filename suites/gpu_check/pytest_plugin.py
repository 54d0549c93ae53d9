"""A pytest plug-in: runs the GPU tests that the ledger has left, and stops once the GPU is unusable."""

import sys
from collections.abc import Generator

import pytest

from suites.gpu_check.ledger import Ledger, State

_ledger = Ledger.inherited()
_outcomes: set[str] = set()  # of the current test's set-up, call and teardown


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    parametrised = [item for item in items if hasattr(item, "callspec")]
    by_id = {item.nodeid: item for item in parametrised if item.callspec.params.get("device") == "cuda"}
    items[:] = [by_id[name] for name in _ledger.plan(by_id)]


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _outcomes.add(report.outcome)
    pytest_collectreport(report)


def pytest_collectreport(report: pytest.CollectReport | pytest.TestReport) -> None:
    if report.failed:  # now, since a crash or a kill would lose pytest's closing report
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    _outcomes.clear()
    _ledger.record([item.nodeid], "started")
    result = yield
    state: State = "failed" if "failed" in _outcomes else "skipped" if "skipped" in _outcomes else "passed"
    if fault := _device_fault():
        state, item.session.shouldfail = "failed", f"{item.nodeid} left the GPU unusable: {fault}"
    _ledger.record([item.nodeid], state)
    return result


def pytest_sessionfinish(session: pytest.Session) -> None:
    if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and _ledger.states():
        session.exitstatus = pytest.ExitCode.OK  # an earlier process ran them all


def _device_fault() -> str | None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            return str(error).partition("\n")[0]
    return None
