"""A lasting change in one implementation on one case, and the words for it."""

from dataclasses import dataclass

from suites.model.measurement import Row
from suites.results import commands
from suites.results.gates import GUARDED

_SEVERITY = {"status": 3, "determinism": 2, "bits": 1}  # a time and a peak go by their size
# Why a change in time is blamed on no commit.
UNDECIDED, STOCK_TOO, THROTTLED = "undecided", "stock slowed", "throttled"


@dataclass(frozen=True)
class Step:
    measure: str  # "time", "peak", "bits", "determinism" or "status"
    change: str  # in words
    worse: bool
    undone: bool  # the newest run is back where it was
    row: Row  # the likeliest first row with the change
    first: Row  # that row's run
    base: Row  # the last run that is surely before the change
    head: Row  # the first that is surely after it
    ratio: float | None = None  # of a time or a peak
    doubt: str = ""  # UNDECIDED, STOCK_TOO or THROTTLED
    of_one_case: bool = True  # or of the typical case, and `row` is just one of its run
    age: int = 0  # later commits that measured its row, or commits since the last that did if those are more

    @property
    def subject(self) -> str:
        return f"{self.row['impl']} on {self.row['case'] if self.of_one_case else 'the typical case'}"

    @property
    def size(self) -> float:
        return max(self.ratio, 1 / self.ratio) if self.ratio else 1

    @property
    def commits(self) -> str:
        """Commits that were never run may lie in the range too."""
        base, head = (run["commit"][:9] for run in (self.base, self.head))
        return head if base == head else f"{base}..{head}"

    @property
    def where(self) -> str:
        subject = f' "{self.first["commit_subject"]}"' if self.first["commit_subject"] else ""
        if self.base["commit"] == self.head["commit"]:
            return f"between two runs of {self.commits}{subject}"
        return f"in {self.commits}, first seen at {self.first['commit'][:9]}{subject}"

    @property
    def upgrades(self) -> list[str]:
        """What else changed within the range."""
        found = []
        for name, column, width in (("torch", "torch_version", None), ("embedlab", "embedlab_commit", 9)):
            old, new = ((run.get(column) or "unknown")[:width] for run in (self.base, self.head))
            found += [f"{name} went from {old} to {new}"] * (old != new)
        return found

    @property
    def command(self) -> str | None:
        if self.row["origin"] not in GUARDED or self.base["commit"] == self.head["commit"]:
            return None
        return commands.between(self.base["commit"], self.head["commit"], self.row)

    @property
    def is_regression(self) -> bool:
        """A time that moved while no code did is the machine's doing."""
        caused = self.measure != "time" or self.base["commit"] != self.head["commit"] or bool(self.upgrades)
        return self.worse and not self.undone and caused and not self.doubt and self.row["origin"] in GUARDED

    @property
    def severity(self) -> tuple[bool, int, float]:
        return self.worse, _SEVERITY.get(self.measure, 0), self.size
