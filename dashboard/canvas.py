"""What a page draws on: Streamlit, or the HTML report. Every string given to it stays text."""

import base64
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from dashboard import palette, words
from dashboard.figures.render import Drawing
from dashboard.filters import Filters

STYLE = Path(__file__).with_name("style.css").read_text()
_LONGEST_SLUG = 80  # three of these fit in a file's name

Options = Sequence[str] | Mapping[str, str]  # their keys, or each key's label


@dataclass(frozen=True)
class Cell:
    """A table cell, or a part of a sentence, that is more than text."""

    text: str
    detail: str = ""
    kind: str = ""  # "impl" gets its colour, "case" opens the case, "bad" stands out, "code" is code
    hint: str = ""  # shown on hovering over the detail
    # The URL parameters that a link changes. It keeps the run and the filters, and without a "page" the rest.
    goto: Mapping[str, str] = field(default_factory=dict)


def case_link(case: str, detail: str = "") -> Cell:
    return Cell(case, detail, "case")


def with_links(sentence: str, cases: Iterable[str]) -> list[str | Cell]:
    """The sentence in parts, with a link for each of `cases` that it names."""
    named = sorted((case for case in set(cases) if case in sentence), key=len, reverse=True)
    if not named:
        return [sentence]
    parts = re.split(f"({'|'.join(map(re.escape, named))})", sentence)
    return [case_link(part) if place % 2 else part.strip() for place, part in enumerate(parts)]


@dataclass(frozen=True)
class Origin:
    """What the figures and rows on show come from. Each download says so."""

    name: str = ""
    description: str = ""
    filters: Filters = field(default_factory=Filters)

    def file_name(self, title: str, suffix: str) -> str:
        chosen = " ".join(value for values in self.filters.terms.values() for value in values)
        return f"{'_'.join(filter(None, map(slug, (title, self.name, chosen))))}.{suffix}"

    def caption(self, title: str) -> list[str]:
        terms = "; ".join(f"{label}: {', '.join(values)}" for label, values in self.filters.terms.items())
        return [title, self.description, self.name + (f". Filters: {terms}" if terms else "")]


def text(value: Any) -> str:
    return escape(words.plain(value))


def data_url(content: bytes, mime: str) -> str:
    return f"data:{mime};base64,{base64.b64encode(content).decode()}"


def slug(name: str) -> str:
    """A long name loses its middle, and ends in a hash that keeps it apart from others."""
    whole = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    if len(whole) <= _LONGEST_SLUG:
        return whole
    return f"{words.shorten(whole, _LONGEST_SLUG - 9).replace('…', '-')}-{zlib.crc32(whole.encode()):08x}"


def labelled(options: Options) -> Mapping[str, str]:
    return options if isinstance(options, Mapping) else {option: option for option in options}


class Canvas(ABC):
    source = Origin()

    @abstractmethod
    def html(self, fragment: str) -> None:
        """Add markup that is already escaped."""

    @abstractmethod
    def choose(self, key: str, label: str, options: Mapping[str, str], default: str | None = None) -> str:
        """The key of the option that the reader picked, or of the default where nobody can pick."""

    def number(self, key: str, label: str, default: int) -> int:
        """A positive whole number that the reader typed, or the default where nobody can type."""
        self.note(f"{label}: {default:,}")
        return default

    def asked(self, key: str) -> str:
        """What the link that led here gave for `key`, if anything."""
        return ""

    @abstractmethod
    def each(
        self, key: str, label: str, options: Options, default: str | None = None, *, tabs: bool = False
    ) -> Iterator[str]:
        """The option that the reader picked, or all in turn. Only our own words may be `tabs`."""

    @abstractmethod
    def figure(self, title: str, drawing: Drawing) -> None:
        """The title also names its download, so no other figure of the same source may have it."""

    @abstractmethod
    def rows(self, title: str, rows: pd.DataFrame, columns: Sequence[str]) -> None:
        """Show `columns`, and offer the rows for download."""

    @abstractmethod
    def traces(self, case: str, paths: Mapping[str, Path]) -> None:
        """Offer each implementation's Perfetto trace."""

    @abstractmethod
    def case_url(self, case: str) -> str | None:
        """None where no run within reach holds the case."""

    @abstractmethod
    def view_url(self, parameters: Mapping[str, str]) -> str | None: ...

    def answer(self, *parts: str | Cell) -> None:
        self._paragraph("answer", parts)

    def note(self, *parts: str | Cell) -> None:
        self._paragraph("note", parts)

    def warn(self, *parts: str | Cell) -> None:
        self._paragraph("warning", parts)

    def _paragraph(self, kind: str, parts: Iterable[str | Cell]) -> None:
        shown = ""
        for part in filter(None, parts):
            joins = not shown or (isinstance(part, str) and part[0] in ".,:;)")
            shown += " " * (not joins) + self._cell(part)
        if shown:
            self.html(f'<p class="el-{kind}">{shown}</p>')

    def heading(self, title: str) -> None:
        self.html(f'<h3 class="el-heading">{text(title)}</h3>')

    def command(self, line: str) -> None:
        self.html(f'<pre class="el-command">{escape(line)}</pre>')

    def image(self, title: str, svg: bytes) -> None:
        self.html(f'<img class="el-figure" alt="{text(title)}" src="{data_url(svg, "image/svg+xml")}">')

    def facts(self, facts: Iterable[tuple[str, str]]) -> None:
        items = "".join(f"<div><dt>{text(name)}</dt><dd>{text(value)}</dd></div>" for name, value in facts)
        self.html(f'<dl class="el-facts">{items}</dl>')

    def table(self, headings: Sequence[str], lines: Iterable[Sequence[Any]]) -> None:
        def row(tag: str, cells: Sequence[Any], show: Callable[[Any], str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{show(cell)}</{tag}>' for cell in cells)}</tr>"

        head, body = row("th", headings, text), "".join(row("td", line, self._cell) for line in lines)
        self.html(f'<div class="el-table"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>')

    def _cell(self, cell: Any) -> str:
        if not isinstance(cell, Cell):
            return text(cell)
        shown = text(cell.text)
        if cell.kind == "impl":
            colour = palette.colour(cell.text)
            shown = f'<b><span class="el-swatch" style="background:{colour}"></span>{shown}</b>'
        elif cell.kind == "code":
            shown = f'<code class="el-code">{shown}</code>'
        elif cell.kind == "bad":
            shown = f'<span class="el-bad">{shown}</span>'
        url = self.case_url(cell.text) if cell.kind == "case" else cell.goto and self.view_url(cell.goto)
        if url:
            shown = f'<a class="el-link" href="{escape(url)}">{shown}</a>'
        detail = f'<span class="el-detail" title="{text(cell.hint)}">{text(cell.detail)}</span>'
        return f"{shown} {detail}" if cell.detail else shown
