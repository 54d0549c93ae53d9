"""Calibration's bookkeeping on made-up times. Its real figures come from `--calibrate`."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from suites.comparison.calibration import RACES, calibrate
from suites.comparison.sides import Settings, Side
from suites.comparison.sources import Source
from suites.measure.facts import facts
from suites.trial import prepare


class Scripted:
    def __init__(self, side, bias, response):
        self.bias, self.response = bias if side.name == "head" else 1, response

    def send(self, method, case, impl, planted=None):
        self.answer = 1e-3 if method == "prepare" else {"status": "ok", "digest": "same"}
        self.seconds = self.bias * (1 + self.response * (planted or 0))

    def receive(self, timeout):
        return self.answer

    def call(self, method, *arguments, timeout):
        return (
            self.seconds
            if method == "turn"
            else "2.11"
            if method == "torch_version"
            else {"status": "ok", "digest": "same"}
        )


@pytest.mark.parametrize(
    ("bias", "response", "alarms", "caught"),
    [(1, 1, 0, 8), (1.2, 1, 2, 8), (1, 0, 0, 0)],
    ids=["good", "biased", "deaf"],
)
def test_verdicts_are_counted(bias, response, alarms, caught):
    harness = SimpleNamespace(
        settings=Settings("cpu", 1, "retained", (), True, 1, False),
        processes=contextmanager(lambda sides, **_: (yield [Scripted(s, bias, response) for s in sides])),
    )
    sides = [Side(name, Source(name, None, None), "python") for name in ("base", "head")]
    text, passed = calibrate(harness, sides, 2, 0.03, 60, lambda text: None)
    assert f"{alarms} of 2 comparisons failed" in text
    assert text.count(f"caught in {caught} of 8 cases") == 2
    assert passed == (alarms == 0 and caught == 8)


def test_its_eight_cases_run():
    assert [facts(prepare(race.case, "embedlab", "cpu"))["status"] for race in RACES] == ["ok"] * 8
