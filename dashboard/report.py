"""python -m dashboard.report RESULTS_DIR --out report.html: every page, in one self-contained file."""

import argparse
import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from dashboard import tables, words
from dashboard.canvas import STYLE, Canvas, Cell, data_url, file_name, text
from dashboard.catalog import scan
from dashboard.figures.render import Drawing, render
from dashboard.filters import Filters
from dashboard.views import PAGES, commits
from dashboard.views.common import FIRST_COMMAND, View, describe_run, open_run

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_PAGE_STYLE = """
:root { color-scheme: light dark; }
body { max-width: 1200px; margin: 2rem auto; padding: 0 1rem; font: 16px/1.4 system-ui, sans-serif; }
@media (prefers-color-scheme: dark) { body { background: #171614; color: #fafafa; } }
body > *, section > * { margin-block: 0.7rem !important; }
h2 { border-bottom: 1px solid #8886; padding-top: 2rem; }
nav a { margin-right: 1.2rem; }
"""


class Document(Canvas):
    def __init__(self) -> None:
        self.parts: list[str] = []
        self._trail: list[str] = []

    def html(self, fragment: str) -> None:
        self.parts.append(fragment)

    def choose(self, key: str, label: str, options: Mapping[str, str], default: str | None = None) -> str:
        chosen = default or next(iter(options))
        self.note(f"{label}: {options[chosen]}")
        return chosen

    def each(
        self, key: str, label: str, options: Sequence[str], default: str | None = None, *, tabs: bool = False
    ) -> Iterator[str]:
        level = min(3 + len(self._trail), 6)
        for option in options:
            self._trail.append(option)
            anchor = f' id="{_anchor(option)}"' if key == "case" else ""
            self.html(f"<section{anchor}><h{level}>{text(': '.join(self._trail))}</h{level}>")
            yield option
            self.html("</section>")
            self._trail.pop()

    def figure(self, title: str, drawing: Drawing) -> None:
        self.image(title, render(drawing, "svg"))

    def rows(self, title: str, rows: pd.DataFrame, columns: Sequence[str]) -> None:
        shown = tables.readable(rows[list(columns)])
        lines = ([_cell(*item) for item in line.items()] for line in shown.to_dict("records"))
        url = data_url(tables.to_csv(rows[list(columns)]), "text/csv")
        self.html(f"<details><summary>{words.count(len(rows), 'row')}</summary>")
        self.html(f'<a download="{file_name(title, "csv")}" href="{url}">Download CSV</a>')
        self.table(list(shown.columns), lines)
        self.html("</details>")

    def traces(self, paths: Mapping[str, Path]) -> None:
        self.note("The Perfetto traces are in the results folder, under profiles/.")

    def case_url(self, case: str) -> str:
        return f"#{_anchor(case)}"


def _anchor(case: str) -> str:
    return f"case-{hashlib.sha256(case.encode()).hexdigest()[:12]}"


def _cell(heading: Any, value: Any) -> Any:
    if heading == "case":
        return Cell(value, kind="case")
    return words.number(value) if isinstance(value, float) and pd.notna(value) else value


def build(view: View) -> str:
    page = Document()
    page.html("<h1>embedlab report</h1>")
    describe_run(page, view)
    links = "".join(f'<a href="#{name}">{title}</a>' for name, (title, _) in PAGES.items())
    page.html(f"<nav>{links}</nav>")
    for name, (title, show) in PAGES.items():
        page.html(f'<h2 id="{name}">{title}</h2>')
        show(page, view)
    return _file(page)


def _comparison_alone(folder: Path) -> str:
    page = Document()
    page.html("<h1>embedlab comparison</h1>")
    commits.show_stored(page, folder, Filters())
    return _file(page)


def _file(page: Document) -> str:
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>embedlab report</title><style>{STYLE}{_PAGE_STYLE}</style>"
    )
    body = "\n".join(page.parts)
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m dashboard.report", description="Write the dashboard's pages to one HTML file."
    )
    parser.add_argument("results", metavar="RESULTS_DIR", nargs="?", type=Path, default=Path("results"))
    parser.add_argument("--out", type=Path, default=Path("report.html"), help="default: %(default)s")
    parser.add_argument("--run", help="a run's file name, such as reference/NAME (default: the newest)")
    args = parser.parse_args(argv)

    catalog = scan(args.results)
    wanted = args.run and args.run.removesuffix(".parquet")
    view = open_run(catalog, wanted)
    for why in catalog.skipped:
        print(words.plain(f"skipped {why}"), file=sys.stderr)
    if wanted and (view is None or view.run.key != wanted):
        return _fail(f"{args.results} holds no readable run named {wanted}")
    if view is None and not commits.comparisons_in(args.results):
        return _fail(f"{args.results} holds no runs: make one with `{FIRST_COMMAND}`")
    try:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        args.out.open("a").close()  # fail before the slow part, without losing an earlier report
        args.out.write_text(build(view) if view else _comparison_alone(args.results), encoding="utf-8")
    except OSError as error:
        return _fail(f"cannot write {args.out}: {error.strerror}")
    print(args.out)
    return 0


def _fail(message: str) -> int:
    print(words.plain(f"error: {message}"), file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
