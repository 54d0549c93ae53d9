"""The pages. Each gives its answer in words, then a figure, then the rows."""

from dashboard.views import case, commits, determinism, memory, overview, studies, timing

PAGES = {
    "overview": ("Overview", overview.show),
    "time": ("Time", timing.show),
    "memory": ("Memory", memory.show),
    "determinism": ("Determinism and accuracy", determinism.show),
    "studies": ("Studies", studies.show),
    "commits": ("Commits", commits.show),
    "case": ("Case", case.show),
}
