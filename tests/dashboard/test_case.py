"""One case on a GPU, and its profiles. Every figure here is invented."""

import random

import pandas as pd
import pytest

from dashboard import words
from suites import profiling
from tests.dashboard.helpers import row, write
from tests.dashboard.recorder import look, view_of

KERNEL = (
    "void at::native::(anonymous namespace)::sum_rows_{}<c10::BFloat16, long, 4>(long const*, float*, int)"
)


def write_profile(folder, kind, seconds):
    folder.mkdir()
    names = [KERNEL.format(n) for n in range(len(seconds))]
    kernels = pd.DataFrame({"name": names, "kind": kind, "launches": 1, "self_time_s": seconds})
    kernels.to_parquet(folder / profiling.KERNELS)
    pd.DataFrame({"time_s": [0, 1e-3], "bytes": [0, 4096]}).to_parquet(folder / profiling.MEMORY)


def test_every_row_shows_both_clocks_and_its_own_throttling(tmp_path):
    reasons = {"torch": "power_cap", "fbgemm": None, "embedlab": "thermal"}
    rows = [
        row(impl, n, wall_median_s=n * 5e-3, throttle_reasons=why, throttled_samples=n * bool(why))
        for n, (impl, why) in enumerate(reasons.items(), 1)
    ]
    write(tmp_path, "run", rows, device="cuda:0", clock="device")
    page = look(view_of(tmp_path), "case")
    lines = {impl.text: rest for impl, *rest in page.tables[0]}
    for entry in rows:
        device, wall, throttled, _ = lines[entry["impl"]]
        assert (device.text, wall.text) == tuple(
            words.seconds(entry[f"{n}_median_s"]) for n in ("time", "wall")
        )
        assert throttled.detail == words.spaced(entry["throttle_reasons"] or "")
    assert "device" in page.answers[0] and "device" in next(iter(page.figures.values()))[1].label


@pytest.mark.parametrize("kind", ["kernel", "op"])
@pytest.mark.parametrize("factor", [0.5, 3])
def test_each_profile_states_its_own_total_and_keeps_its_names(tmp_path, kind, factor):
    """A profiled call may take more time than the median, or less."""
    parts = [factor * random.Random(n).uniform(2e-4, 4e-4) for n in range(3)]
    write_profile(tmp_path / "p", kind, parts)
    write(tmp_path, "run", [row("embedlab", 1, profile_path="p")])
    page = look(view_of(tmp_path), "case")
    lanes = next(drawn[0] for title, drawn in page.figures.items() if title.startswith("Profile"))
    assert [lane.value for lane in lanes] == sorted(parts, reverse=True)
    assert words.seconds(sum(parts)) in lanes[0].group and lanes[0].group.endswith(" 1 ms")
    assert {lane.name.split()[-1] for lane in lanes} == {f"sum_rows_{n}" for n in range(3)}
    assert {line[-1].text for line in page.lines} == {KERNEL.format(n) for n in range(3)}
