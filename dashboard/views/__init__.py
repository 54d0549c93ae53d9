"""The pages. Each gives its answer in words, then a figure, then the rows."""

from dashboard.canvas import Canvas
from dashboard.catalog import Catalog
from dashboard.filters import Filters
from dashboard.views import (
    case,
    commits,
    determinism,
    memory,
    model,
    overview,
    races,
    studies,
    timing,
    training,
)

PAGES = {
    "overview": ("Overview", overview.show),
    "races": ("Who wins where", races.show),
    "time": ("Time", timing.show),
    "memory": ("Memory", memory.show),
    "determinism": ("Determinism and accuracy", determinism.show),
    "training": ("Training step", training.show),
    "model": ("Model diagnosis", model.show),
    "studies": ("Studies", studies.show),
    "commits": ("Commits", commits.show),
    "case": ("Case", case.show),
}
OF_NO_RUN = ("model",)  # neither the run nor the filters bear on these


def show_without_runs(page: Canvas, catalog: Catalog) -> None:
    """A CI job's folder may hold comparisons alone, and a new user's a diagnosis."""
    if catalog.comparisons:
        page.heading("Stored comparisons")
        commits.show_stored(page, catalog, Filters())
    if catalog.diagnoses:
        page.heading(PAGES["model"][0])
        model.show_stored(page, catalog)
