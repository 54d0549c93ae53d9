"""A canvas that keeps what a page says, so that a test can set it against the rows."""

import re

from dashboard.canvas import Canvas, Cell
from dashboard.catalog import scan
from dashboard.filters import Filters
from dashboard.views import show_page
from dashboard.views.common import open_run


class Recorder(Canvas):
    def __init__(self, choices):
        self.choices, self.chosen = choices, {}
        self.said, self.drawings = [], {}  # kind and parts; by title
        self.tables, self.figures, self.commands, self.listed, self.order = [], {}, [], {}, []

    def html(self, fragment):
        pass

    def choose(self, key, label, options, default=None):
        self.chosen[key] = self.choices.get(key) or default or next(iter(options))
        assert self.chosen[key] in options
        return self.chosen[key]

    def number(self, key, label, default):
        return self.choices.get(key, default)

    def asked(self, key):
        return self.choices.get(key, "")

    def each(self, key, label, options, default=None, *, tabs=False):
        if tabs and self.choices.get("every_tab"):
            yield from options
        else:
            yield self.choose(key, label, options, default)

    def figure(self, title, drawing):
        """Keeps the lanes or the plots."""
        self.figures[title] = drawing.args
        self.drawings[title] = drawing
        self.order.append("figure")

    def rows(self, title, rows, columns):
        assert set(columns) <= set(rows)

    def traces(self, case, paths):
        pass

    def case_url(self, case):
        return case

    def view_url(self, parameters):
        return None

    def command(self, line):
        self.commands += line.splitlines()

    def facts(self, facts):
        self.listed |= dict(facts)

    def table(self, headings, lines):
        self.tables.append([[_cell(value) for value in line] for line in lines])
        self.order.append("table")

    def _paragraph(self, kind, parts):
        if cells := [_cell(part) for part in parts if part]:
            self.said.append((kind, cells))

    def sentences(self, *kinds):
        said = (cells for kind, cells in self.said if not kinds or kind in kinds)
        return [re.sub(r" (?=[.,:;])", "", " ".join(cell.text for cell in cells)) for cells in said]

    @property
    def answers(self):
        return self.sentences("answer")

    @property
    def lines(self):
        return [line for table in self.tables for line in table]

    @property
    def runs_linked(self):
        return [cell.goto["run"] for cell in self.cells if "run" in cell.goto]

    @property
    def cells(self):
        return [cell for line in (*self.lines, *(cells for _, cells in self.said)) for cell in line]


def _cell(value):
    return value if isinstance(value, Cell) else Cell(str(value))


def view_of(folder, filters=None, run=None):
    return open_run(scan(folder), run).filtered(filters or Filters())


def look(view, page, **choices):
    """One page under its heading, with these parameters in its URL."""
    recorder = Recorder(choices)
    show_page(recorder, page, view)
    return recorder


def numbers(text):
    """Without the digits of a name such as float32."""
    return [float(found.replace(",", "")) for found in re.findall(r"(?<![\w.])\d[\d,]*(?:\.\d+)?", text)]


def ratios(text):
    return [float(found.replace(",", "")) for found in re.findall(r"(\d[\d,.]*)×", text)]


def names(text, name):
    """As a whole word: embedlab-sparse does not name embedlab."""
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))
