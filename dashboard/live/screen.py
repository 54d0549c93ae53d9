"""A canvas of Streamlit elements. Streamlit reads labels as Markdown, so users' text goes in none."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st

from dashboard import tables, words
from dashboard.canvas import Canvas, Options, labelled
from dashboard.catalog import Run
from dashboard.figures.render import Drawing, render
from dashboard.live.url import Address


class Screen(Canvas):
    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = runs  # the one on show comes first
        self.url = Address(self.warn)
        self._controls: Any = None
        self._buttons = 0

    def html(self, fragment: str) -> None:
        st.html(fragment)

    def heading(self, title: str) -> None:
        super().heading(title)
        self._controls = None  # a section's controls stand under its own heading

    def choose(self, key: str, label: str, options: Mapping[str, str], default: str | None = None) -> str:
        longest = max(map(len, options.values()))
        width = "stretch" if longest > 45 else 300 if longest > 18 else 180
        return self.url.one(self._control_row().selectbox, key, label, options, default, width=width)

    def number(self, key: str, label: str, default: int) -> int:
        return self.url.number(self._control_row().number_input, key, label, default, width=115)

    def asked(self, key: str) -> str:
        return st.query_params.get(key, "")

    def each(
        self, key: str, label: str, options: Options, default: str | None = None, *, tabs: bool = False
    ) -> Iterator[str]:
        named = labelled(options)
        if tabs:
            chosen = self.url.one(self._control_row().radio, key, label, named, default, horizontal=True)
        else:
            chosen = self.choose(key, label, named, default)
        yield chosen

    def figure(self, title: str, drawing: Drawing) -> None:
        self.image(title, render(drawing, "svg"))
        with st.container(horizontal=True, horizontal_alignment="right"):
            for kind, mime in (("svg", "image/svg+xml"), ("png", "image/png")):
                picture = partial(render, drawing, kind, self.source.caption(title))
                self._button(f"Download {kind.upper()}", picture, title, kind, mime)

    def rows(self, title: str, rows: pd.DataFrame, columns: Sequence[str]) -> None:
        self.heading(words.count(len(rows), "row"))
        shown = tables.readable(rows[list(columns)])
        config: dict[str, Any] = {
            str(name): st.column_config.NumberColumn(format="%.4g")
            for name, values in shown.items()
            if values.dtype.kind == "f"
        }
        if "case" in shown:
            shown.insert(0, "open", shown["case"].map({c: self.case_url(c) for c in shown["case"].unique()}))
            config["open"] = st.column_config.LinkColumn("", display_text="open", width=55)
        st.dataframe(shown, column_config=config, hide_index=True, placeholder="")
        self._button("Download CSV", partial(tables.to_csv, rows, columns), title, "csv", "text/csv")

    def traces(self, case: str, paths: Mapping[str, Path]) -> None:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            impl = self.url.one(st.selectbox, "trace", "Trace of", {impl: impl for impl in paths}, width=260)
            trace = paths[impl].read_bytes
            self._button("Download for Perfetto", trace, f"{impl} {case}", "json", "application/json")

    def case_url(self, case: str) -> str | None:
        home = next((run for run in self._runs if case in run.cases), None)
        return self.view_url({"page": "case", "run": home.key, "case": case}) if home else None

    def view_url(self, parameters: Mapping[str, str]) -> str:
        return self.url.link(parameters)

    def _control_row(self) -> Any:
        if self._controls is None:
            self._controls = st.container(horizontal=True, gap="medium")
        return self._controls

    def _button(self, label: str, data: Any, title: str, suffix: str, mime: str) -> None:
        self._buttons += 1
        name = self.source.file_name(title, suffix)
        key, icon = f"download-{self._buttons}", ":material/download:"
        st.download_button(label, data, name, mime, key=key, on_click="ignore", type="tertiary", icon=icon)
