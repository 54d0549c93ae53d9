"""Calibration's bookkeeping on made-up times. Its real figures come from `--calibrate`."""

from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from suites.catalog import registry
from suites.comparison import calibration
from suites.comparison.sources import Version
from suites.model.config import CompareConfig, Settings
from suites.model.measurement import Measurement
from tests.suite.helpers import examine


@dataclass
class ScriptedSide:
    """It is its own worker."""

    name: str
    bias: float
    response: float
    planted: float | None = None
    notes = ()
    source = Version("", None, None)
    settings = Settings("cpu", 1, "retained", "smoke")

    start = wait_until_ready = close = send = lambda self, *_: None

    def worker(self):
        return self

    def survive(self, method, task):
        return {name: Measurement("ok", digest="same", deterministic=True) for name in task.impls}

    def receive(self):
        return 1e-3

    def call(self, method, *_):
        return self.bias * (1 + self.response * (self.planted or 0)) if method == "turn" else "2.11"


@pytest.mark.parametrize(
    ("bias", "response", "alarms", "caught"),
    [(1, 1, 0, 8), (1.2, 1, 2, 8), (1, 0, 0, 0)],
    ids=["good", "biased", "deaf"],
)
def test_verdicts_are_counted(bias, response, alarms, caught, monkeypatch):
    sides = [ScriptedSide("base", 1, response), ScriptedSide("head", bias, response)]
    monkeypatch.setattr(calibration, "set_up", lambda *_, **__: nullcontext(sides))
    text, passed = calibration.calibrate(CompareConfig(calibrate=2, device="cpu"), lambda text: None)
    assert f"{alarms} of 2 comparisons failed" in text
    assert text.count(f"caught in {caught} of 8 cases") == 2
    assert passed == (alarms == 0 and caught == 8)


def test_its_eight_cases_run():
    registry.load()
    assert [examine(task.case, "embedlab").status for task in calibration.TASKS] == ["ok"] * 8
