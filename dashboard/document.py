"""A canvas that becomes one HTML file, with no scripts and no outside references."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from dashboard import tables, words
from dashboard.canvas import STYLE, Canvas, Options, case_link, data_url, labelled, text
from dashboard.catalog import Catalog
from dashboard.figures.render import Drawing, render
from dashboard.views import PAGES, cautions, show_without_runs
from dashboard.views.common import View
from dashboard.views.run import describe_run, source_of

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
    def __init__(self, cases: Collection[str] = ()) -> None:
        self._cases = cases  # those that get a section
        self.parts: list[str] = []
        self._trail: list[str] = []

    def html(self, fragment: str) -> None:
        self.parts.append(fragment)

    def choose(self, key: str, label: str, options: Mapping[str, str], default: str | None = None) -> str:
        chosen = default or next(iter(options))
        self.note(f"{label}: {options[chosen]}")
        return chosen

    def each(
        self, key: str, label: str, options: Options, default: str | None = None, *, tabs: bool = False
    ) -> Iterator[str]:
        level = min(3 + len(self._trail), 6)
        for option in sorted(options, key=lambda option: tabs and option != default):
            self._trail.append(labelled(options)[option])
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
        url = data_url(
            tables.to_csv(rows.filter(list(dict.fromkeys(["case", *columns]))), columns), "text/csv"
        )
        self.html(f"<details><summary>{words.count(len(rows), 'row')}</summary>")
        self.html(f'<a download="{self.source.file_name(title, "csv")}" href="{url}">Download CSV</a>')
        self.table(list(shown.columns), lines)
        self.html("</details>")

    def traces(self, case: str, paths: Mapping[str, Path]) -> None:
        self.note("The Perfetto traces are in the results folder, under profiles/.")

    def case_url(self, case: str) -> str | None:
        return f"#{_anchor(case)}" if case in self._cases else None

    def view_url(self, parameters: Mapping[str, str]) -> str | None:
        here = self._cases and "page" in parameters and "run" not in parameters
        return f"#{parameters['page']}" if here else None


def _anchor(case: str) -> str:
    return f"case-{hashlib.sha256(case.encode()).hexdigest()[:12]}"


def _cell(heading: Any, value: Any) -> Any:
    if heading == "case":
        return case_link(value)
    return words.number(value) if isinstance(value, float) and pd.notna(value) else value


def build(view: View) -> str:
    page = Document(view.run.cases)
    page.html("<h1>embedlab report</h1>")
    describe_run(page, view)
    cautions.announce(page, view)
    links = "".join(f'<a href="#{name}">{title}</a>' for name, (title, _) in PAGES.items())
    page.html(f"<nav>{links}</nav>")
    for name, (title, show) in PAGES.items():
        page.html(f'<h2 id="{name}">{title}</h2>')
        page.source = source_of(view)
        show(page, view)
    return _file(page)


def without_runs(catalog: Catalog) -> str:
    page = Document()
    page.html("<h1>embedlab report</h1>")
    show_without_runs(page, catalog)
    return _file(page)


def _file(page: Document) -> str:
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>embedlab report</title><style>{STYLE}{_PAGE_STYLE}</style>"
    )
    body = "\n".join(page.parts)
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'
