"""python -m benchmarks.dashboard_scale: the dashboard on 500 runs of 400 rows, in a real browser.

The rows are invented and live in a temporary folder. Exits 1 if a median misses its target.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from suites import store
from tests.dashboard.browser import browsing, new_page, serving, settle
from tests.dashboard.helpers import START, row, write

RUNS, ROWS = 500, 400
TARGETS = {"first page": 3.0, "filter change": 1.0}
IMPLS = ("torch", "torch-index-add", "torch-deterministic", "embedlab", "embedlab-index-add")


def fill(folder: Path) -> None:
    random = np.random.default_rng(0)
    axes = itertools.product(
        range(5),
        ("float32", "bfloat16"),
        ("embedding", "embedding_bag", "gather"),
        ("forward", "backward", "double_backward"),
        IMPLS,
    )
    rows = [
        row(impl, random.lognormal(), suite=suite, workload=f"w{load}", phase=phase, dtype=dtype)
        for load, dtype, suite, phase, impl in itertools.islice(axes, ROWS)
    ]
    for entry in rows:
        entry["samples_s"] = list(entry["time_median_s"] * random.lognormal(0, 0.05, 100))
    table = store.read_table(write(folder, "run-0", rows))
    for day in range(1, RUNS):
        own = {
            "run_id": f"run-{day}",
            "started_at": START + timedelta(days=day),
            "commit": f"{day:04d}".ljust(40, "c"),
        }
        for name, value in own.items():
            column = pa.repeat(pa.scalar(value, store.COLUMNS[name]), ROWS)
            table = table.set_column(table.column_names.index(name), name, column)
        store.write_atomically(folder / f"run-{day}.parquet", table)


def timed(page: Any, action: Callable[[], object], sign: str) -> float:
    """Seconds until the page shows `sign`, its figure is loaded and its script has ended."""
    start = time.perf_counter()
    action()
    page.wait_for_function("sign => document.body.textContent.includes(sign)", arg=sign, polling=20)
    settle(page)
    return time.perf_counter() - start


def visit(browser: Any, folder: Path) -> Iterator[tuple[str, float]]:
    """A new server and an empty browser cache, so that nothing is warm."""
    start = time.perf_counter()
    with serving(folder) as (url, _):
        yield "server start", time.perf_counter() - start
        page = new_page(browser)
        yield "first page", timed(page, lambda: page.goto(url, wait_until="commit"), "each against")
        search = page.get_by_label("Case id contains")
        for text, rows in (("float32", 220), ("embedding", 270), ("backward", 265)):
            search.fill(text)
            page.wait_for_timeout(500)
            yield "filter change", timed(page, lambda: search.press("Enter"), f"keep {rows} of {ROWS}")
        page.get_by_text("Commits", exact=True).click()
        history = page.get_by_text("History", exact=True)
        history.wait_for()
        settle(page)
        yield "first history", timed(page, history.click, f"Over {RUNS} runs")
        page.context.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="fresh servers (default: %(default)s)")
    repeats = parser.parse_args().repeats
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, browsing() as browser:
        fill(Path(folder))
        for _ in range(repeats):
            for name, elapsed in visit(browser, Path(folder)):
                seconds[name].append(elapsed)
    for name, values in seconds.items():
        target = f", target {TARGETS[name]:g} s" if name in TARGETS else ""
        print(
            f"{name}: median {statistics.median(values):.2f} s, "
            f"{min(values):.2f} to {max(values):.2f}, n={len(values)}{target}"
        )
    return int(any(statistics.median(seconds[name]) >= limit for name, limit in TARGETS.items()))


if __name__ == "__main__":
    sys.exit(main())
