"""A model's diagnosis: what was measured, what to do about it, and its file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from suites.results.files import CorruptFile, NewerSchema, list_files, write_atomically
from suites.results.ranking import LEVEL

VERSION = 2
FOLDER = "diagnoses"
AS_WRITTEN = "as written"
PARTS = ("forward", "backward", "accumulation", "update")
WORTHWHILE = 1.05  # a smaller gain is not worth a change, and lookups that take less cannot give one
_KEY = b"embedlab.diagnosis"


@dataclass(frozen=True)
class Outcome:
    """The step under one remedy. Each field is a column of `Diagnosis.rows`."""

    remedy: str
    status: str  # as a run's; "skipped" where it does not apply, and "withdrawn" from `_upgraded`
    reason: str | None = None
    time_s: float | None = None
    baseline_s: float | None = None  # the step as written, in the same turns
    speedup: float | None = None  # the median over the pairs of turns, and its 95% interval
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

    @property
    def safe(self) -> bool:
        return self.status == "ok" and not self.changes


@dataclass(frozen=True)
class Divergence:
    """The first op whose bits differ between two runs on the same inputs."""

    op: str | None
    is_lookup: bool | None


OUTSIDE = Divergence(None, False)  # the runs differ, but no op does
UNSEEN = Divergence(None, None)  # two more runs did not differ
# The step repeats when it runs eagerly. Only the first repeats when it is compiled under embedlab.enable().
COMPILED_LOOKUP = Divergence("a scatter that torch.compile generated", True)
COMPILED = Divergence("code that torch.compile generated", None)


def winner(outcomes: Sequence[Outcome]) -> Outcome | None:
    """The remedy to advise, if any."""
    gains = {
        outcome: outcome.speedup
        for outcome in outcomes
        if outcome.safe
        and outcome.speedup
        and outcome.speedup >= WORTHWHILE
        and (outcome.speedup_low or 0) > 1
    }
    # Of those that are level with the fastest, the earliest is the smallest change.
    return next((outcome for outcome, gain in gains.items() if gain * LEVEL > max(gains.values())), None)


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
        **{name: getattr(report, name) for name in ("diagnosis_id", "name", "machine", "notes")},
        "parameters_only": report.parameters_only,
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
        report = Diagnosis(
            **{name: about[name] for name in ("diagnosis_id", "name", "machine")},
            outcomes=tuple(Outcome(**row) for row in table.to_pylist()),
            sites=pd.DataFrame(about["sites"]),
            divergence=about["divergence"] and Divergence(**about["divergence"]),
            notes=tuple(about["notes"]),
            path=Path(path),
            parameters_only=about["version"] == 1 or about["parameters_only"],
        )
        return _upgraded(report) if about["version"] == 1 else report
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise CorruptFile(Path(path), f"not a readable diagnosis ({error})") from error


def _upgraded(report: Diagnosis) -> Diagnosis:
    """Version 1 passed remedies that gave the tables to a second optimizer. They keep their figures."""
    reason = "its lines hide the tables from GradScaler and checkpoints, in a second optimizer"
    outcomes = tuple(
        replace(outcome, status="withdrawn", reason=reason)
        if outcome.status == "ok" and (outcome.changes or "register_step_post_hook" in (outcome.code or ""))
        else outcome
        for outcome in report.outcomes
    )
    return replace(report, outcomes=outcomes)
