"""The frame around a page: navigation, the choice of run and the filters."""

import shlex
from dataclasses import replace
from pathlib import Path

import pandas as pd
import streamlit as st

from dashboard import words
from dashboard.canvas import STYLE
from dashboard.catalog import Catalog, scan
from dashboard.filters import LABELS, Filters
from dashboard.live import url
from dashboard.live.screen import Screen
from dashboard.views import PAGES, commits
from dashboard.views.common import FIRST_COMMAND, describe_run, open_run, report_skipped

_FRAME_STYLE = """
[data-testid="stMainBlockContainer"] { max-width: 1280px; padding: 1.2rem 2.5rem 4rem; }
[data-testid="stVerticalBlock"] { gap: 0.7rem; }
[data-testid="stSidebarHeader"] { height: 2rem; margin-bottom: 0; }
[data-testid="stHeader"] { background: transparent; }
"""


def show(folder: Path) -> None:
    st.set_page_config("embedlab", layout="wide")
    st.html(f"<style>{STYLE}{_FRAME_STYLE}</style>")
    screen, catalog, asked = Screen(), scan(folder), st.query_params.get("run")
    view = open_run(catalog, asked)
    st.session_state[url.SHOWN_RUN] = view.run.key if view else ""
    if view is None:
        _show_empty(screen, catalog)
        return
    with st.sidebar:
        titles = {name: title for name, (title, _) in PAGES.items()}
        name = url.one(st.radio, "page", "**embedlab**", titles)
        url.one(st.selectbox, "run", "Run", {key: run.label for key, run in catalog.runs.items()})
        filters = _filters(view.rows)
    view = replace(view, rows=filters.apply(view.rows), filters=filters)
    title, show_page = PAGES[name]
    st.header(title, anchor=False)
    if asked and asked != view.run.key:
        screen.warn(f"This folder has no readable run named {asked}, so another is shown.")
    if name == "case" and (case := st.query_params.get("case")) and case not in set(view.rows["case"]):
        screen.warn(f"The case {case} is not in this run, or the filters hide it.")
    describe_run(screen, view)
    if view.rows.empty:
        screen.answer("No row of this run matches the filters. Clear one in the sidebar.")
    else:
        show_page(screen, view)


def _filters(rows: pd.DataFrame) -> Filters:
    chosen = {name: url.several(name, label, list(rows[name].unique())) for name, label in LABELS.items()}
    return Filters(chosen, url.typed("k", "Case id contains").strip())


def _show_empty(screen: Screen, catalog: Catalog) -> None:
    st.header("No runs yet", anchor=False)
    screen.answer(f"There is no run in {catalog.folder.absolute()}. Make one, then reload this page:")
    elsewhere = (
        f" --out {shlex.quote(words.plain(catalog.folder))}" if catalog.folder != Path("results") else ""
    )
    screen.command(FIRST_COMMAND + elsewhere)
    report_skipped(screen, catalog.skipped)
    if commits.comparisons_in(catalog.folder):
        screen.heading("Stored comparisons")
        commits.show_stored(screen, catalog.folder, Filters())
