"""What leaves a page is what was on it, under a name of its own."""

import csv
import io
import itertools
from collections import Counter

import pytest

from dashboard import document, tables
from dashboard.canvas import Origin
from dashboard.figures.render import render
from dashboard.views import PAGES
from tests.dashboard.helpers import STEP, assert_ends_in, row, write
from tests.dashboard.recorder import Recorder, look, view_of


@pytest.mark.parametrize(
    ("page", "tab"),
    [
        ("time", "Scaling"),
        ("memory", "Time against memory"),
        ("determinism", "Same bits?"),
        ("races", "By shape"),
    ],
)
def test_a_figure_with_a_legend_downloads_as_it_is_on_screen(results, page, tab):
    (drawing,) = look(view_of(results), page, **{page: tab}).drawings.values()
    assert_ends_in(render(drawing, "png", ["A title", "Its run"]), render(drawing, "png"))


class Names(document.Document):
    """Visits every option of every page."""

    def __init__(self):
        super().__init__()
        self.names = Counter()

    def figure(self, title, drawing):
        self.names[self.source.file_name(title, "png")] += 1


def test_no_two_figures_share_a_file_name(tmp_path):
    """With enough cases for several batches, enough sweeps for two figures, and long names."""
    axes = {"lookups": (10, 99), "dim": (8, 64), "rows": (10, 99), "hottest_share": (0.1, 0.9)}
    rows = []
    for n, shape in enumerate(itertools.product(*axes.values())):
        case = dict(zip(axes, shape, strict=True), workload=f"{'x' * 60}{n}{'y' * 60}")
        rows += [row(impl, **case, **more) for impl in ("torch", "embedlab") for more in ({}, STEP)]
    write(tmp_path, "run", rows)
    page, view = Names(), view_of(tmp_path)
    page.source = Origin("run")
    for _, show in PAGES.values():
        show(page, view)
    assert set(page.names.values()) == {1} and max(map(len, page.names)) < 255
    for kind in ("scaling", "time-embedding", "peak-memory", "training-step"):
        assert sum(name.startswith(kind) for name in page.names) == 2


def test_a_csv_starts_with_the_columns_on_the_page_and_loses_none(results, monkeypatch):
    offered = []
    monkeypatch.setattr(Recorder, "rows", lambda _, title, rows, columns: offered.append((rows[:1], columns)))
    for name in PAGES:
        look(view_of(results), name, every_tab=True)
    assert len(offered) > 5
    for rows, columns in offered:
        header = next(csv.reader(io.StringIO(tables.to_csv(rows, columns).decode())))
        first = list(dict.fromkeys(["case", "impl", *columns]))
        assert header[: len(first)] == first and sorted(header) == sorted(rows)
