"""The pages. Each gives its answer in words, then a figure, then the rows."""

from dashboard.canvas import Canvas
from dashboard.catalog import Catalog
from dashboard.filters import Filters
from dashboard.views import (
    case,
    cautions,
    commits,
    determinism,
    memory,
    model,
    overview,
    own_shape,
    races,
    studies,
    timing,
    training,
)
from dashboard.views.common import View
from dashboard.views.elsewhere import clear_filters
from dashboard.views.run import describe_run, name_newer_run, source_of

PAGES = {
    "overview": ("Overview", overview.show),
    "shape": ("Your shape", own_shape.show),
    "races": ("Who wins where", races.show),
    "time": ("Time", timing.show),
    "memory": ("Memory", memory.show),
    "determinism": ("Determinism and accuracy", determinism.show),
    "training": ("Training step", training.show),
    "model": ("Model diagnosis", model.show),
    "studies": ("Studies", studies.show),
    "commits": ("Commits", commits.show),
    "case": ("Case", case.show),
    "cautions": ("Cautions", cautions.show),
}
_OF_NO_RUN = ("model",)  # neither the run nor the filters bear on these
_UNFILTERED = ("shape", "cautions")


def show_page(page: Canvas, name: str, view: View) -> None:
    """One of PAGES, under what heads them all."""
    name_newer_run(page, view)
    if name in _UNFILTERED and view.filters.terms:
        page.note("The filters do not apply to this page.")
        view = view.filtered(Filters())
    page.source = source_of(view)
    if name not in _OF_NO_RUN:
        describe_run(page, view)
    if name not in (*_OF_NO_RUN, "cautions"):
        cautions.announce(page, view)
    linked = name == "case" and page.asked("case") in view.run.cases
    if view.rows.empty and not (name in _OF_NO_RUN or linked):
        page.answer("No row of this run matches the filters.", clear_filters())
    else:
        PAGES[name][1](page, view)


def show_without_runs(page: Canvas, catalog: Catalog) -> None:
    """A CI job's folder may hold comparisons alone, and a new user's a diagnosis."""
    if catalog.comparisons:
        page.heading("Stored comparisons")
        commits.show_stored(page, catalog, Filters())
    if catalog.diagnoses:
        page.heading(PAGES["model"][0])
        model.show_stored(page, catalog)
