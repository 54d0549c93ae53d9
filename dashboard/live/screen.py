"""A canvas of Streamlit elements. Streamlit reads labels as Markdown, so users' text goes in none."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from dashboard import tables, words
from dashboard.canvas import Canvas, file_name
from dashboard.figures.render import Drawing, render
from dashboard.live import url


class Screen(Canvas):
    def __init__(self) -> None:
        self._controls: Any = None
        self._buttons = 0

    def html(self, fragment: str) -> None:
        st.html(fragment)

    def choose(self, key: str, label: str, options: Mapping[str, str], default: str | None = None) -> str:
        wide = max(map(len, options.values())) > 45
        with self._control_row():
            return url.one(st.selectbox, key, label, options, default, width="stretch" if wide else 340)

    def each(
        self, key: str, label: str, options: Sequence[str], default: str | None = None, *, tabs: bool = False
    ) -> Iterator[str]:
        named = {option: option for option in options}
        if tabs:
            with self._control_row():
                chosen = url.one(st.radio, key, label, named, default, horizontal=True)
        else:
            chosen = self.choose(key, label, named, default)
        yield chosen

    def figure(self, title: str, drawing: Drawing) -> None:
        svg = render(drawing, "svg")
        self.image(title, svg)
        with st.container(horizontal=True):
            self._button("Download SVG", svg, file_name(title, "svg"), "image/svg+xml")
            self._button(
                "Download PNG", partial(render, drawing, "png"), file_name(title, "png"), "image/png"
            )

    def rows(self, title: str, rows: pd.DataFrame, columns: Sequence[str]) -> None:
        self.heading(words.count(len(rows), "row"))
        shown = tables.readable(rows[list(columns)])
        config: dict[str, Any] = {
            str(name): st.column_config.NumberColumn(format="%.4g")
            for name, values in shown.items()
            if values.dtype.kind == "f"
        }
        if "case" in shown:
            shown.insert(0, "open", [self.case_url(case) for case in shown["case"]])
            config["open"] = st.column_config.LinkColumn("", display_text="open", width=55)
        st.dataframe(shown, column_config=config, hide_index=True, placeholder="")
        self._button("Download CSV", partial(tables.to_csv, rows), file_name(title, "csv"), "text/csv")

    def traces(self, paths: Mapping[str, Path]) -> None:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            impl = url.one(st.selectbox, "trace", "Trace of", {impl: impl for impl in paths}, width=260)
            self._button(
                "Download for Perfetto", paths[impl].read_bytes, file_name(impl, "json"), "application/json"
            )

    def case_url(self, case: str) -> str:
        return "?" + urlencode({"page": "case", "run": st.session_state[url.SHOWN_RUN], "case": case})

    def _control_row(self) -> Any:
        if self._controls is None:
            self._controls = st.container(horizontal=True, gap="medium")
        return self._controls

    def _button(self, label: str, data: Any, name: str, mime: str) -> None:
        self._buttons += 1
        key, icon = f"download-{self._buttons}", ":material/download:"
        st.download_button(label, data, name, mime, key=key, on_click="ignore", type="tertiary", icon=icon)
