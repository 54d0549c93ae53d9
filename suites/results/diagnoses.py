"""A model's diagnosis: what was measured, what to do about it, and its file."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from suites.model.config import DEFAULT_THRESHOLD
from suites.results import verdicts
from suites.results.files import CorruptFile, NewerSchema, list_files, write_atomically
from suites.results.step_digests import Digests

VERSION = 3
FOLDER = "diagnoses"
AS_WRITTEN = "as written"
ENABLE, FLAG = CURES = "embedlab.enable()", "torch's deterministic flag"  # for runs that differ
PARTS = ("forward", "backward", "accumulation", "update")
WORTHWHILE = 1.05  # a smaller gain is not worth a change, and lookups that take less cannot give one
_KEY = b"embedlab.diagnosis"
_PLAIN = ("diagnosis_id", "name", "machine", "parameters_only", "digests", "data_share", "needs_seed")


@dataclass(frozen=True)
class Outcome:
    """The step under one remedy. Each field is a column of `Diagnosis.rows`."""

    remedy: str
    status: str  # as a run's; "skipped" where it does not apply, and "withdrawn" from `_upgrade`
    reason: str | None = None
    time_s: float | None = None
    baseline_s: float | None = None  # the step as written, in the same pairs
    speedup: float | None = None  # the geometric mean over the pairs of processes, and its 95% interval
    speedup_low: float | None = None
    speedup_high: float | None = None
    pairs: int | None = None
    peak_bytes: int | None = None
    reproducible: bool | None = None  # in its gradients, parameters and optimizer state
    same_bits: bool | None = None  # as the step as written gives
    difference: float | None = None  # from those parameters, as a share of how far they moved
    changes: str | None = None  # how it alters the mathematics, as only a withdrawn remedy does
    code: str | None = None
    more_exact: bool | None = None  # it agrees with the step in higher precision, and not as written
    compared_steps: int | None = None  # over which `reproducible` holds

    @property
    def safe(self) -> bool:
        return self.status == "ok" and not self.changes

    def verdict(self, threshold: float = DEFAULT_THRESHOLD) -> str:
        """Whether it is faster or slower than the step as written."""
        if not (self.speedup and self.speedup_low and self.speedup_high):
            return verdicts.CLOSE
        return verdicts.decide(1 / self.speedup, 1 / self.speedup_high, 1 / self.speedup_low, threshold)


@dataclass(frozen=True)
class Divergence:
    """The first op whose results differ between two runs. Without one, two more runs did not show it."""

    op: str | None
    is_lookup: bool | None
    step: int | None = None  # counted from 1. It is 0 where the runs start from other parameters
    module: str | None = None
    line: str | None = None
    backward: bool = False  # then `module` and `line` are those of its forward
    other_inputs: bool = False  # the op was given other values, so it is not to blame
    first_changed: str | None = None  # among the gradients, parameters, buffers and state


@dataclass(frozen=True)
class OtherThreads:
    """A run on another number of threads, held against one that repeats."""

    threads: int
    divergence: Divergence | None


# The step repeats when it runs eagerly. Only the first repeats when it is compiled under embedlab.enable().
COMPILED_LOOKUP = Divergence("a scatter that torch.compile generated", True)
COMPILED = Divergence("code that torch.compile generated", None)


def winner(outcomes: Sequence[Outcome]) -> Outcome | None:
    """The remedy to advise, if any."""
    gains = [
        outcome for outcome in outcomes if outcome.safe and outcome.verdict(WORTHWHILE - 1) == verdicts.FASTER
    ]
    fastest = max(gains, key=lambda outcome: outcome.speedup or 1, default=None)
    # Of those that are too close to the fastest to call, the earliest is the smallest change.
    return next((each for each in gains if fastest and _against(each, fastest) == verdicts.CLOSE), None)


def _against(one: Outcome, other: Outcome) -> str:
    """Both are timed, in pairs of their own, so their errors are independent."""
    margins = (math.log((each.speedup_high or 1) / (each.speedup_low or 1)) / 2 for each in (one, other))
    return verdicts.within((other.speedup or 1) / (one.speedup or 1), math.hypot(*margins))


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    diagnosis_id: str
    name: str
    machine: str
    outcomes: tuple[Outcome, ...]  # the first is the step as written
    sites: pd.DataFrame  # for each module or source line: its calls, seconds in each of PARTS, and share
    divergence: Divergence | None  # None where the step repeats
    notes: tuple[str, ...] = ()
    path: Path | None = None
    parameters_only: bool = False  # version 1 compared nothing else between two runs
    digests: Digests = field(default_factory=list)  # of the training as written
    data_share: float | None = None  # of the step, spent waiting for a DataLoader
    needs_seed: bool | None = None  # the script repeats only because the diagnosis seeded it
    other_threads: OtherThreads | None = None

    @property
    def rows(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.outcomes))

    @property
    def lookup_share(self) -> float:
        return float(self.sites["share"].sum())

    @property
    def reproducible(self) -> bool:
        return bool(self.outcomes[0].reproducible)

    @property
    def lookups_matter(self) -> bool:
        return self.lookup_share >= 1 - 1 / WORTHWHILE

    @property
    def advised(self) -> Outcome | None:
        return winner(self.outcomes) if self.lookups_matter else None

    @property
    def best_speedup(self) -> float:
        """Of the advice. It is 1 where that is to change nothing."""
        return self.advised.speedup or 1.0 if self.advised else 1.0

    @property
    def code(self) -> str:
        """The lines to paste after the model and its optimizer are built. Empty where there are none."""
        return self.advised.code or "" if self.advised else ""


def write(report: Diagnosis, results: Path) -> Path:
    """The remedies are the file's rows, and the rest is JSON in its metadata."""
    about = {
        "version": VERSION,
        **{name: getattr(report, name) for name in _PLAIN},
        "notes": report.notes,
        "sites": report.sites.to_dict("list"),
        "divergence": report.divergence and asdict(report.divergence),
        "other_threads": report.other_threads and asdict(report.other_threads),
    }
    table = pa.Table.from_pylist(list(map(asdict, report.outcomes)), metadata={_KEY: json.dumps(about)})
    (results / FOLDER).mkdir(parents=True, exist_ok=True)
    write_atomically(path := results / FOLDER / f"{report.diagnosis_id}.parquet", table)
    return path


def list_diagnoses(results: Path | str) -> list[Path]:
    """Oldest first."""
    return list_files(Path(results) / FOLDER)


def is_diagnosis(path: Path | str) -> bool:
    with suppress(pa.ArrowException, OSError):
        return _KEY in (pq.read_metadata(path).metadata or {})
    return False


def read(path: Path | str) -> Diagnosis:
    try:
        table = pq.ParquetFile(path).read()
        about, rows = json.loads(table.schema.metadata[_KEY]), table.to_pylist()
        if about["version"] > VERSION:
            raise NewerSchema(Path(path), "a later version wrote this diagnosis: upgrade embedlab")
        _upgrade(about, rows)
        threads = about["other_threads"]
        return Diagnosis(
            **{name: about[name] for name in _PLAIN},
            outcomes=tuple(Outcome(**row) for row in rows),
            sites=pd.DataFrame(about["sites"]),
            divergence=_divergence(about),
            other_threads=threads and OtherThreads(threads["threads"], _divergence(threads)),
            notes=tuple(about["notes"]),
            path=Path(path),
        )
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise CorruptFile(Path(path), f"not a readable diagnosis ({error})") from error


def _divergence(holder: dict[str, Any]) -> Divergence | None:
    return holder["divergence"] and Divergence(**holder["divergence"])


def _upgrade(about: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    if about["version"] < 2:
        about["parameters_only"] = True
        # It passed remedies that gave the tables to a second optimizer. They keep their figures.
        reason = "its lines hide the tables from GradScaler and checkpoints, in a second optimizer"
        for row in rows:
            if row["status"] == "ok" and (row["changes"] or "register_step_post_hook" in (row["code"] or "")):
                row |= {"status": "withdrawn", "reason": reason}
    if about["version"] < 3:
        about |= {"digests": [], "data_share": None, "needs_seed": None, "other_threads": None}
        if about["divergence"] == {"op": None, "is_lookup": False}:
            about["divergence"]["other_inputs"] = True
