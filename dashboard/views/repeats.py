"""Do the bits repeat, and if not, where and through which op?"""

from functools import partial

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, case_link, with_links
from dashboard.figures import matrix
from dashboard.palette import in_order
from dashboard.views.common import View, each_batch, entered, other_run, records
from suites.results import repeats

_CHECKS = {
    column: f"{letter}: {name}" for letter, (column, name) in zip("RPT", repeats.CHECKS.items(), strict=True)
}
_DEVICES = "deterministic_devices"
_KINDS = {"op": "single ops", "study": "whole steps and other studies"}


def show(page: Canvas, view: View) -> None:
    rows, checks = view.rows, dict(_CHECKS)
    devices, against = "Comparing CPU with GPU needs a run of each in this folder.", ""
    if others := {key: run.label for key, run in view.catalog.runs.items() if run.on_gpu != view.run.on_gpu}:
        run = view.catalog.runs[page.choose("against", "CPU against GPU, with the run", others)]
        if (other := other_run(page, run)) is not None:
            rows = rows.assign(**{_DEVICES: across_devices(rows, other)})
            checks[_DEVICES], against = "G: CPU against GPU", f", against {run.key}"
            devices = f"G compares with {run.hardware}, where the inputs were the same."
    checked = rows[rows["measured"] & rows["deterministic"].notna()]
    if checked.empty:
        page.answer("No row was checked for determinism.")
    for kind, own in checked.groupby("suite_kind"):
        page.answer(*_who_repeats(own, _KINDS[str(kind)]), *_first_surprise(own))
    if _DEVICES in rows:
        page.answer(_who_agrees(rows.dropna(subset=_DEVICES)))
    changed, suites = repeats.changed(rows), list(rows["suite"].unique())
    for suite in page.each("op", "Op or study in the figure", suites, next(iter(changed["suite"]), None)):
        own = entered(rows[rows["suite"] == suite])
        labelled = own.assign(label=own["case"].str.removeprefix(f"{suite}/"))
        for title, batch in each_batch(page, f"Determinism, {suite}{against}", labelled, 40):
            page.figure(title, partial(matrix.draw, batch, checks))
    page.note(
        f"An empty cell is a case that the implementation does not enter. {devices} "
        "Equal bits are evidence, not proof: the rows give the number of runs."
    )
    _list_changes(page, changed)
    page.rows(
        "Determinism", rows, ["case", "impl", *checks, "determinism_runs", "distinct_results", "digest"]
    )


def name_changed_steps(page: Canvas, rows: pd.DataFrame) -> None:
    """For the pages that call an implementation deterministic on the strength of its ops."""
    if parts := _first_surprise(rows[rows["suite_kind"] == "study"]):
        link = Cell("Every change of bits.", goto={"page": "determinism"})
        page.note("A whole step may not repeat even where its lookups do.", *parts, link)


def _first_surprise(rows: pd.DataFrame) -> list[str | Cell]:
    """A change in a row of ours or of a plug-in that has no atomic sums."""
    rows = repeats.changed(rows)
    rows = rows[rows["origin"].isin(["ours", "plugin"]) & (rows["sum_order"] != "atomic")]
    return with_links(repeats.in_words(records(rows[:1])[0]), rows["case"][:1]) if len(rows) else []


def _list_changes(page: Canvas, changed: pd.DataFrame) -> None:
    for kind, own in changed.groupby("suite_kind"):
        page.heading(f"Where the bits changed in {_KINDS[str(kind)]}")
        page.table(
            ("Case", "Implementation", "They changed with", "Op responsible"),
            [
                (
                    case_link(row["case"]),
                    Cell(row["impl"], kind="impl"),
                    repeats.failed_checks(row),
                    repeats.cause(row) or "not recorded",
                )
                for row in records(own)
            ],
        )


def _who_repeats(checked: pd.DataFrame, scope: str) -> list[str]:
    totals, varying = checked["impl"].value_counts(), repeats.changed(checked)["impl"].value_counts()
    steady = [impl for impl in in_order(totals.index) if impl not in varying]
    lucky = [impl for impl in in_order(checked.loc[~checked["repeatable"], "impl"]) if impl in steady]
    shares = [
        f"{impl} ({varying[impl]} of {words.count(totals[impl], 'case')})" for impl in in_order(varying.index)
    ]
    if not shares:
        sentences = [f"In {scope}, the bits repeated in all {words.count(len(checked), 'row')} checked."]
    else:
        sentences = [f"In {scope}, the bits changed for {words.listing(shares)}."]
    if shares and steady:
        others = words.listing(steady) if len(steady) < 5 else f"the other {len(steady)} implementations"
        sentences.append(f"They repeated in every check for {others}.")
    if lucky:
        sentences.append(
            f"Still not deterministic: {words.listing(lucky)}, whose sums are atomic, "
            "or whose bits changed in a case that the filters hide."
        )
    return sentences


def across_devices(rows: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    """Whether each row's bits equal the other run's. Null unless both ran the same inputs."""
    keys = ["case", "impl", "input_digest"]
    # Studies pass through stock's matmul and softmax, whose bits differ between devices.
    theirs = other[other["measured"] & (other["suite_kind"] == "op")].dropna(subset=[*keys, "digest"])
    digests = dict(zip(theirs[keys].itertuples(index=False, name=None), theirs["digest"], strict=True))
    found = pd.Series(
        [digests.get(key) for key in rows[keys].itertuples(index=False, name=None)], rows.index, object
    )
    return (
        (found == rows["digest"])
        .astype("boolean")
        .where(found.notna() & rows["digest"].notna() & rows["measured"])
    )


def _who_agrees(rows: pd.DataFrame) -> str:
    if rows.empty:
        return "The CPU and GPU runs share no inputs."
    shares = rows.groupby("impl")[_DEVICES].mean()
    groups = {"every case": shares == 1, "some cases": shares.between(0, 1, "neither"), "none": shares == 0}
    clauses = [
        f"in {amount} for {words.listing(in_order(shares.index[chosen]))}"
        for amount, chosen in groups.items()
        if chosen.any()
    ]
    return f"CPU and GPU give the same bits {'; '.join(clauses)}."
