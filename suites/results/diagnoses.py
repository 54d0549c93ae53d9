"""A model's diagnosis: what was measured, what to do about it, and its file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from suites.results.files import CorruptFile, NewerSchema, list_files, write_atomically
from suites.results.ranking import LEVEL

VERSION = 1
FOLDER = "diagnoses"
AS_WRITTEN = "as written"
PARTS = ("forward", "backward", "accumulation", "update")
WORTHWHILE = 1.05  # a smaller gain is not worth a change, and lookups that take less cannot give one
_KEY = b"embedlab.diagnosis"


@dataclass(frozen=True)
class Outcome:
    """The step under one remedy. Each field is a column of `Diagnosis.rows`."""

    remedy: str
    status: str  # as a run's; "skipped" where it does not apply
    reason: str | None = None
    time_s: float | None = None
    baseline_s: float | None = None  # the step as written, in the same turns
    speedup: float | None = None  # the median over the pairs of turns, and its 95% interval
    speedup_low: float | None = None
    speedup_high: float | None = None
    pairs: int | None = None
    peak_bytes: int | None = None
    reproducible: bool | None = None
    same_bits: bool | None = None  # as the step as written gives
    difference: float | None = None  # from those parameters, as a share of how far they moved
    changes: str | None = None  # how it alters the mathematics
    code: str | None = None


@dataclass(frozen=True)
class Divergence:
    """The first op whose bits differ between two runs on the same inputs."""

    op: str | None
    is_lookup: bool | None


OUTSIDE = Divergence(None, False)  # the runs differ, but no op does
UNSEEN = Divergence(None, None)  # two more runs did not differ


def winners(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The remedy to advise, if any, and then one that is faster still but alters the mathematics."""
    found: list[Outcome] = []
    for alters in (False, True):
        bar = WORTHWHILE * (found[0].speedup or 1 if found else 1)
        gains = {
            outcome: outcome.speedup
            for outcome in outcomes
            if outcome.status == "ok" and bool(outcome.changes) == alters
            if outcome.speedup and outcome.speedup >= bar and (outcome.speedup_low or 0) > 1
        }
        # Of those that are level with the fastest, the earliest is the smallest change.
        found += [outcome for outcome, gain in gains.items() if gain * LEVEL > max(gains.values())][:1]
    return found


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
    def advised(self) -> list[Outcome]:
        return winners(self.outcomes) if self.lookups_matter else []

    @property
    def best_speedup(self) -> float:
        """Of the advice. It is 1 where that is to change nothing."""
        return self.advised[0].speedup or 1.0 if self.advised else 1.0

    @property
    def code(self) -> str:
        """The lines to paste after the model and its optimizer are built. Empty where there are none."""
        return self.advised[0].code or "" if self.advised else ""


def write(report: Diagnosis, results: Path) -> Path:
    """The remedies are the file's rows, and the rest is JSON in its metadata."""
    about = {
        "version": VERSION,
        **{name: getattr(report, name) for name in ("diagnosis_id", "name", "machine", "notes")},
        "sites": report.sites.to_dict("list"),
        "divergence": report.divergence and asdict(report.divergence),
    }
    table = pa.Table.from_pylist(list(map(asdict, report.outcomes)), metadata={_KEY: json.dumps(about)})
    (results / FOLDER).mkdir(parents=True, exist_ok=True)
    write_atomically(path := results / FOLDER / f"{report.diagnosis_id}.parquet", table)
    return path


def list_diagnoses(results: Path | str) -> list[Path]:
    """Oldest first."""
    return list_files(Path(results) / FOLDER)


def read(path: Path | str) -> Diagnosis:
    try:
        table = pq.ParquetFile(path).read()
        about = json.loads(table.schema.metadata[_KEY])
        if about["version"] > VERSION:
            raise NewerSchema(Path(path), "a later version wrote this diagnosis: upgrade embedlab")
        known = [entry.name for entry in fields(Outcome)]
        return Diagnosis(
            **{name: about[name] for name in ("diagnosis_id", "name", "machine")},
            outcomes=tuple(Outcome(**row) for row in table.select(known).to_pylist()),
            sites=pd.DataFrame(about["sites"]),
            divergence=about["divergence"] and Divergence(**about["divergence"]),
            notes=tuple(about["notes"]),
            path=Path(path),
        )
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise CorruptFile(Path(path), f"not a readable diagnosis ({error})") from error
