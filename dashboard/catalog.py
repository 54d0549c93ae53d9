"""The runs in a results folder. A file is read again only when it changes."""

import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dashboard import words
from suites import results
from suites.model.config import HistoryConfig
from suites.results import history as steps
from suites.results import nearest
from suites.results.comparisons import list_comparisons
from suites.results.diagnoses import list_diagnoses
from suites.results.ranking import enrich

REFERENCE = "reference"
USUAL_FOLDER = Path("results")
SHIPPED = Path(__file__).with_name(REFERENCE)
_FACTS = (
    *("started_at", "commit", "commit_subject", "commit_time", "dirty", "preset", "workload_source"),
    *("device", "device_name", "hardware_fingerprint", "torch_version", "threads", "allocator"),
    *("plugin_commit", "plugin_commit_subject", "plugin_commit_time", "plugin_dirty"),
)
_OUTLINE = (*nearest.COLUMNS, "command", "fused_update")
_SCANNING = threading.Lock()  # a second scan waits for the first one's cache


class Stamp(NamedTuple):
    path: Path
    modified: int
    size: int


@dataclass(frozen=True)
class Run:
    stamp: Stamp
    facts: dict[str, Any] = field(compare=False)
    cases: frozenset[str] = field(compare=False)
    impls: frozenset[str] = field(compare=False)

    @property
    def path(self) -> Path:
        return self.stamp.path

    @property
    def is_reference(self) -> bool:
        return self.path.parent.name == REFERENCE

    @property
    def key(self) -> str:
        """Names the run in a URL."""
        return words.plain(f"{REFERENCE}/{self.path.stem}" if self.is_reference else self.path.stem)

    @property
    def started(self) -> datetime:
        return self.facts["started_at"] or datetime.fromtimestamp(self.stamp.modified / 1e9, UTC)

    @property
    def order(self) -> tuple[datetime, datetime]:
        """By commit first, since old commits are often run after new ones."""
        return self._of_the_commit("commit_time") or self.started, self.started

    @property
    def on_gpu(self) -> bool:
        return str(self.facts["device"]).startswith("cuda")

    @property
    def commit(self) -> str:
        return (self._of_the_commit("commit") or "no commit")[:9] + (
            "+" if self._of_the_commit("dirty") else ""
        )

    @property
    def commit_in_words(self) -> str:
        return f"commit {self.commit}" if self._of_the_commit("commit") else "an unknown commit"

    @property
    def subject(self) -> str | None:
        return self._of_the_commit("commit_subject")

    def _of_the_commit(self, name: str) -> Any:
        """A run of a plug-in goes by the commit of the plug-in's repository."""
        return self.facts[f"plugin_{name}" if self.facts["plugin_commit"] else name]

    @property
    def workload(self) -> str:
        """The preset, unless a trace or a shape replaced its workloads."""
        return self.facts["preset" if self.facts["workload_source"] == "preset" else "workload"] or "run"

    @property
    def machine(self) -> tuple[Any, ...]:
        return tuple(self.facts[name] for name in steps.MACHINE)

    @property
    def hardware(self) -> str:
        facts = {name: "unknown" if value is None else value for name, value in self.facts.items()}
        host = "" if self.on_gpu else f", threads: {facts['threads']}, allocator: {facts['allocator']}"
        return f"{facts['device_name']}{host}, torch {facts['torch_version']}"

    @property
    def label(self) -> str:
        parts = [f"{self.started:%Y-%m-%d %H:%M:%S}", self.commit, self.hardware]
        return words.plain(" · ".join([REFERENCE] * self.is_reference + [self.workload, *parts]))

    @property
    def name(self) -> str:
        """For a sentence."""
        return f"{f'{REFERENCE} ' * self.is_reference}{self.workload}, {self.started:%Y-%m-%d %H:%M:%S} UTC"

    @property
    def summary(self) -> str:
        kind = "Reference run, not measured on this machine" if self.is_reference else "Your run"
        when = f"{self.started:%Y-%m-%d %H:%M} UTC"
        return f"{kind}: {self.workload}, {when}, {self.commit_in_words}. {self.hardware}."

    def rows(self) -> pd.DataFrame:
        return _rows(self.stamp)

    def outline(self) -> pd.DataFrame:
        """The few columns that say what it measured. They are much quicker to read than its rows."""
        return _outline(self.stamp)


@dataclass(frozen=True)
class Catalog:
    folder: Path
    reference: Path
    runs: dict[str, Run]  # the user's own, newest first, then the reference runs
    skipped: list[str]

    @property
    def newest(self) -> Run | None:
        """Of the user's own."""
        return next((run for run in self.runs.values() if not run.is_reference), None)

    @cached_property
    def distinct(self) -> list[Run]:
        """The first run of each set of cases and implementations, since nightly runs are all alike."""
        first: dict[object, Run] = {}
        for run in self.runs.values():
            first.setdefault((run.cases, run.impls), run)
        return list(first.values())

    @property
    def comparisons(self) -> list[Path]:
        """In the order of the runs."""
        return list_comparisons(self.folder) + list_comparisons(self.reference)

    @property
    def diagnoses(self) -> list[Path]:
        return list_diagnoses(self.folder)[::-1] + list_diagnoses(self.reference)[::-1]


def scan(folder: Path) -> Catalog:
    """Outside a clone, the usual folder has no reference runs, so the package's stand in."""
    reference = folder / REFERENCE
    if folder == USUAL_FOLDER and not reference.is_dir():
        reference = SHIPPED
    paths = results.list_files(folder) + results.list_files(reference)
    with _SCANNING:
        found = [_describe(stamp) for stamp in map(_stamp, paths) if stamp]
    runs = sorted((run for run in found if isinstance(run, Run)), key=_precedence, reverse=True)
    skipped = [why for why in found if isinstance(why, str)]
    return Catalog(folder, reference, {run.key: run for run in runs}, skipped)


def _precedence(run: Run) -> tuple[Any, ...]:
    return not run.is_reference, run.is_reference and run.workload == "default", run.started


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except FileNotFoundError:  # deleted since it was listed
        return None
    return Stamp(path.absolute(), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=20_000)
def _describe(stamp: Stamp) -> Run | str:
    """The run in a file, or why there is none."""
    try:
        table = results.read_table(stamp.path, [*_FACTS, "workload", "case", "impl"])
    except results.StoreError as error:
        return f"{stamp.path.name}: {error.reason}"
    if not table.num_rows:
        return f"{stamp.path.name}: it holds no rows yet"
    cases, impls = (frozenset(table[name].unique().to_pylist()) for name in ("case", "impl"))
    return Run(stamp, table.slice(0, 1).to_pylist()[0], cases, impls)


@lru_cache(maxsize=1024)
def _outline(stamp: Stamp) -> pd.DataFrame:
    try:
        return results.read(stamp.path, _OUTLINE)
    except results.StoreError:  # it is named when it is opened
        return results.to_table([]).select(_OUTLINE).to_pandas()


@lru_cache(maxsize=16)
def _rows(stamp: Stamp) -> pd.DataFrame:
    rows = results.read(stamp.path)
    if rows["run_id"].nunique() > 1 or rows.duplicated(["case", "impl"]).any():
        raise results.StoreError(stamp.path, "it joins several runs, which cannot be pooled")
    return enrich(rows)


@lru_cache(maxsize=2)
def history(runs: tuple[Run, ...]) -> tuple[pd.DataFrame, steps.History, list[str]]:
    """The rows, whose `file` is a place in `runs`, their steps, and the files that could not be read."""
    rows, skipped = steps.read(run.path for run in runs)
    return (
        rows,
        steps.find(rows, HistoryConfig()),
        [f"{error.path.name}: {error.reason}" for error in skipped],
    )
