"""What should I change in my model? The words are those that a diagnosis prints."""

from functools import partial

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, Origin
from dashboard.catalog import Catalog
from dashboard.figures import lanes
from dashboard.figures.lanes import Lane
from dashboard.figures.parts import Scale
from dashboard.views.common import OURS, View, report_skipped
from suites.results import BASELINE, StoreError, diagnoses, diagnosis_text, difference_text
from suites.results.diagnoses import Diagnosis, Outcome

_SPEEDUP = Scale("speed of the whole step over the step as written (×, log scale)", words.times, mark=1)


def show(page: Canvas, view: View) -> None:
    show_stored(page, view.catalog)


def show_stored(page: Canvas, catalog: Catalog) -> None:
    found, skipped = {}, []
    for path in catalog.diagnoses:
        try:
            found[words.plain(path.stem)] = diagnoses.read(path), path.parents[1] == catalog.reference
        except StoreError as error:
            skipped.append(f"{path.name}: {error.reason}")
    report_skipped(page, skipped)
    if found:
        options = {
            key: f"{report.name} · {key}" + " · reference" * theirs for key, (report, theirs) in found.items()
        }
        newest = next(iter(found))
        for key in page.each("diagnosis", "Diagnosis", options):
            if page.asked("diagnosis") == key != newest and not found[newest][1]:
                page.warn(
                    "Your newest diagnosis is another:", Cell(options[newest], goto={"diagnosis": newest})
                )
            _diagnosis(page, *found[key])
        page.heading("Every stored diagnosis")
        page.table(
            ("Model", "Diagnosis", "Machine", "Advice", "The step as written repeats"),
            [_line(key, *each) for key, each in found.items()],
        )
    if all(theirs for _, theirs in found.values()):
        say = page.note if found else page.answer
        say("To diagnose your own training script, unchanged:")
        page.command("embedlab diagnose -- python train.py")


def _line(key: str, report: Diagnosis, is_reference: bool) -> list[str | Cell]:
    remedy = report.advised
    return [
        Cell(report.name, goto={"diagnosis": key}),
        Cell(key, "reference" * is_reference),
        report.machine,
        f"{remedy.remedy}: {words.times(report.best_speedup)} as fast" if remedy else "change nothing",
        "yes" if report.reproducible else "no",
    ]


def _diagnosis(page: Canvas, report: Diagnosis, is_reference: bool) -> None:
    kind = "Reference diagnosis, not measured on this machine" if is_reference else "Your diagnosis"
    page.source = Origin(report.diagnosis_id, f"{kind}: {diagnosis_text.title(report)}.")
    page.note(page.source.description)
    for sentence, code in diagnosis_text.advice(report):
        page.answer(sentence, "After building the model and its optimizer, add:" * bool(code))
        if code:
            page.command(code)
    _first_difference(page, report)
    drawn = [_lane(outcome, outcome == report.advised) for outcome in report.outcomes]
    page.figure(f"Remedies, {report.name}", partial(lanes.draw, drawn, _SPEEDUP))
    _table(page, "Remedies", diagnosis_text.remedies(report))
    for line in diagnosis_text.footnotes(report):
        page.note(line)
    _table(page, "Where the lookups' time goes", diagnosis_text.sites(report, most=len(report.sites)))


def _first_difference(page: Canvas, report: Diagnosis) -> None:
    found = report.divergence or (report.other_threads and report.other_threads.divergence)
    (page.answer if found else page.note)(difference_text.repeatability(report))
    if found:
        places = {"Step": found.step, "Op": found.op, "Module": found.module, "Source line": found.line}
        page.facts((name, str(value)) for name, value in places.items() if value)


def _lane(outcome: Outcome, advised: bool) -> Lane:
    if outcome.status != "ok" or outcome.speedup is None:
        failed = outcome.status != "skipped"
        return Lane(
            "", outcome.remedy, text=words.spaced(outcome.status) if failed else "not tried", bad=failed
        )
    remarks = [words.times(outcome.speedup), *["advised"] * advised]
    remarks += ["more exact"] * bool(outcome.more_exact)
    low, high = (end or outcome.speedup for end in (outcome.speedup_low, outcome.speedup_high))
    look = OURS if advised else BASELINE
    return Lane("", outcome.remedy, outcome.speedup, ", ".join(remarks), low, high, impl=look)


def _table(page: Canvas, title: str, table: pd.DataFrame) -> None:
    if len(table):
        page.heading(title)
        page.table(list(table.columns), table.to_numpy().tolist())
