import base64
import csv
import io
import itertools
import re
import subprocess
import sys
from html.parser import HTMLParser

import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from dashboard import document, report, tables
from dashboard.catalog import scan
from dashboard.figures.render import styled
from dashboard.views import PAGES
from dashboard.views.common import open_run
from suites import store
from tests.dashboard.helpers import figures_in, row, studies, text_of, write

ODD = "=<b>$\\x$ **a**"


class Tags(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.found = []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A report on users' odd names, from a process that imports neither torch nor Streamlit."""
    folder = tmp_path_factory.mktemp("report")
    rows = [row(impl, ms, workload=ODD) for impl, ms in (("torch", 2), (ODD, 1), ("_mine", 3))]
    rows.append(row("broken\x00", workload=ODD, status="wrong", reason="<script>1</script>"))
    gone = [row("torch", workload="in the older run alone")]  # the comparison names it, but it has no section
    for day, own in ((1, rows + gone), (2, rows)):
        write(folder, f"run{day}", own, day=day, commit_subject="=<script>2</script>")
    code = "import sys; from dashboard.report import main; "
    code += "sys.exit(main() or 'torch' in sys.modules or 'streamlit' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, folder, "--out", folder / "new" / "r.html"], check=True)
    return (folder / "new" / "r.html").read_text(encoding="utf-8")


def test_the_report_holds_every_page_and_needs_no_other_file(written):
    tags = Tags(written).found
    ids = {f"#{attributes['id']}" for _, attributes in tags if "id" in attributes}
    targets = [attributes[key] for _, attributes in tags for key in ("href", "src") if key in attributes]
    assert ids >= {f"#{name}" for name in PAGES} and "in the older run alone" in written
    assert targets and all(target.startswith("data:") or target in ids for target in targets)


def test_users_text_stays_text(written):
    assert "script" not in {tag for tag, _ in Tags(written).found}
    for text in (f"{ODD} is the fastest", "<script>1</script>", "=<script>2</script>"):
        assert text in text_of(written)
    drawn = figures_in(written)
    assert any(ODD in text for text in drawn[0])
    assert sum("_mine" in figure for figure in drawn) > 5
    files = re.findall(r'href="data:text/csv;base64,([^"]+)"', written)
    cells = {
        cell
        for file in files
        for line in csv.reader(io.StringIO(base64.b64decode(file).decode()))
        for cell in line
    }
    assert f"'{ODD}" in cells and not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-a", "@sum", "\t1", "\r1", " =1"])
def test_csv_defuses_formulas_and_keeps_numbers(text):
    content = tables.to_csv(pd.DataFrame({"name": [text], "number": [-1.5]})).decode()
    assert list(csv.reader(io.StringIO(content, newline="")))[1] == [f"'{text}", "-1.5"]


def test_failures_exit_2_with_the_cause(results, capsys):
    for arguments, cause in (
        ([results / "absent"], "python -m suites.run"),
        ([results, "--run", "gone"], "no readable run named gone"),
        ([results, "--out", results], "cannot write"),
    ):
        assert report.main(["--out", str(results / "r.html"), *map(str, arguments)]) == 2
        assert cause in capsys.readouterr().err
    assert not (results / "r.html").exists()


class Inspector(document.Document):
    """Checks each figure's labels in place of rendering it."""

    figures = 0

    def figure(self, title, drawing):
        self.figures += 1
        with styled():
            figure = drawing()
            figure.set_dpi(72)
            renderer = FigureCanvasAgg(figure).get_renderer()
            figure.draw_without_rendering()
            texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
            hidden = {
                id(text)
                for axes in figure.axes
                if not axes.axison
                for axis in (axes.xaxis, axes.yaxis)
                for text in axis.findobj(Text)
            }
            boxes = [
                (t.get_text(), t.get_window_extent(renderer).padded(-1)) for t in texts if id(t) not in hidden
            ]
        for text, box in boxes:
            assert all(figure.bbox.contains(*corner) for corner in box.corners()), (
                f"{title}: {text} is cut off"
            )
        for (first, a), (second, b) in itertools.combinations(boxes, 2):
            assert not a.overlaps(b), f"{title}: {first} overlaps {second}"


def test_labels_never_overlap(tmp_path):
    impls = ["torch", "torch-deterministic", "embedlab", *(f"{'Wide-plug-in-' * 6}{n}" for n in range(7))]
    rows = [
        row(impl, 10.0 ** (n % 5 - 2), workload="a-long-trace-name" * 8, deterministic=n != 5)
        for n, impl in enumerate(impls)
    ]
    rows.append(row("torch", workload="large", lookups=10**7, dim=4096, hottest_share=1.0))
    for day in range(12):
        write(tmp_path, f"run{day}", rows + studies(), day=day)
    page, view = Inspector(), open_run(scan(tmp_path), None)
    for name, (_, show) in PAGES.items():
        show(page, view if name == "studies" else type(view)(view.catalog, view.run, view.races))
    assert page.figures >= 18


@pytest.mark.parametrize("status", ["ok", "crashed"])
def test_rows_with_only_the_required_columns(tmp_path, status):
    bare = {"run_id": "r", "impl": "embedlab", "status": status}
    suites = ("embedding", "gradient_penalty", "label_smoothing", "index_width", "max_norm")
    for name in "ab":
        store.write(
            tmp_path / f"{name}.parquet", [bare | {"suite": suite, "case": suite} for suite in suites]
        )
    assert "No implementation finished" in document.build(open_run(scan(tmp_path), None))
