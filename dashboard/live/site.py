"""The frame around a page: navigation, the choice of run and the filters."""

import shlex
from pathlib import Path

import pandas as pd
import streamlit as st

from dashboard import words
from dashboard.canvas import STYLE
from dashboard.catalog import USUAL_FOLDER, Catalog, scan
from dashboard.filters import LABELS, TEXT_KEY, TEXT_LABEL, Filters
from dashboard.live.screen import Screen
from dashboard.views import PAGES, show_page, show_without_runs
from dashboard.views.common import FIRST_COMMAND, View, open_run, report_skipped

_FRAME_STYLE = """
[data-testid="stMainBlockContainer"] { max-width: 1280px; padding: 0.6rem 2rem 4rem; }
[data-testid="stMainBlockContainer"] h2 { font-size: 1.7rem; padding: 0.2rem 0 0.8rem; }
[data-testid="stVerticalBlock"] { gap: 0.55rem; }
[data-testid="stSidebarHeader"] { height: 1.5rem; margin-bottom: 0; }
[data-testid="stHeader"] { background: transparent; pointer-events: none; }
[data-testid="stHeader"] button { pointer-events: auto; }
[data-testid="stDownloadButton"] button { min-height: 0; padding-block: 0; opacity: 0.75; }
[data-testid="stDownloadButton"] p { font-size: 0.8rem; }
[data-testid="stElementContainer"]:has(.el-top) { display: none; }
"""
# Streamlit runs a script again only when its text changes, which it does with the page's name.
_TO_THE_TOP = """<script class="el-top" data-page="{}">
document.querySelector('[data-testid="stMain"]').scrollTo(0, 0)</script>"""


def show(folder: Path) -> None:
    st.set_page_config("embedlab", layout="wide", initial_sidebar_state=250)
    st.html(f"<style>{STYLE}{_FRAME_STYLE}</style>")
    catalog = scan(folder)
    view = open_run(catalog, st.query_params.get("run"))
    if view is None:
        _show_empty(Screen([]), catalog)
        return
    screen, top = Screen([view.run, *catalog.runs.values()]), st.container()
    titles = {name: title for name, (title, _) in PAGES.items()}
    name = screen.url.one(st.sidebar.radio, "page", "**embedlab**", titles, _first_page(view))
    screen.url.one(st.sidebar.selectbox, "run", "Run", {key: run.label for key, run in catalog.runs.items()})
    screen.url.implied |= {"run": view.run.key, "page": name}
    top.html(_TO_THE_TOP.format(name), unsafe_allow_javascript=True)
    top.header(titles[name], anchor=False)
    show_page(screen, name, view.filtered(_filters(screen, view.rows)))


def _first_page(view: View) -> str | None:
    """What the user has made comes before the reference run."""
    catalog = view.catalog
    if view.run.is_reference and "run" not in st.query_params:
        for name, paths in (("model", catalog.diagnoses), ("commits", catalog.comparisons)):
            if paths and paths[0].parents[1] == catalog.folder:
                return name
    return None


def _filters(screen: Screen, rows: pd.DataFrame) -> Filters:
    chosen = {
        name: screen.url.several(st.sidebar.multiselect, name, label, list(rows[name].unique()))
        for name, label in LABELS.items()
    }
    return Filters(chosen, screen.url.typed(st.sidebar.text_input, TEXT_KEY, TEXT_LABEL).strip())


def _show_empty(screen: Screen, catalog: Catalog) -> None:
    st.header("No runs yet", anchor=False)
    screen.answer(f"There is no run in {catalog.folder.absolute()}. Make one, then reload this page:")
    elsewhere = f" --out {shlex.quote(words.plain(catalog.folder))}" * (catalog.folder != USUAL_FOLDER)
    screen.command(FIRST_COMMAND + elsewhere)
    report_skipped(screen, catalog.skipped)
    show_without_runs(screen, catalog)
