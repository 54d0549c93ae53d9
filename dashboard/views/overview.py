"""Which implementation should I use, and where does it lose?"""

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, case_link
from dashboard.palette import in_order
from dashboard.views import repeats, speedups, training
from dashboard.views.common import OURS, View, clock_of, code_of, main_phases, records
from suites.results import FAILURES, advice, edges, findings, ranking, verdicts
from suites.results.advice import Choice, Standing

_COLUMNS = ("case", "impl", "status", "time_median_s", "speedup", "peak_bytes", "deterministic", "rel_error")


def show(page: Canvas, view: View) -> None:
    if edges.is_edges_run(view.rows):
        _edges(page, view.rows)
        return
    everyone = ranking.slim(view.everyone)
    # Or hiding the others would drop the cases that only our other implementations enter.
    unhidden = view.filters.of_cases.apply(view.run.rows())
    standings = view.standings(unhidden) + ([] if view.filters.impls else [advice.standing(unhidden)])
    for standing in standings:
        page.answer(standing.summary, "Every loss is listed below." * bool(len(standing.losses)))
    choices = list(advice.choices(everyone))
    pictured = _pictured(ranking.contenders(everyone), view.focus, choices)
    speedups.draw(page, "Speed over stock", pictured, lambda op, impl: ("", f"{op}: {impl}"))
    if view.everyone["site"].notna().any():
        _replayed(page, advice.replayed(view.everyone))
    elif choices:
        _choices(page, choices, everyone)
    page.note(
        speedups.caption(pictured),
        '"Deterministic" speaks of the op alone.' * bool(choices),
        Cell("Every race, and a map by shape.", goto={"page": "races"}),
    )
    _without_special_bags(page, everyone, choices)
    repeats.name_changed_steps(page, view.rows)
    steps = view.everyone[view.everyone["suite"] == training.SUITE]
    if len(steps) and (found := findings.finding(training.SUITE, steps)):
        page.note(Cell("Whole training steps:", goto={"page": "training"}), found.answer)
    for standing in standings:
        _losses(page, standing, unhidden)
    if inexact := advice.inexact(view.rows):
        page.note(inexact, Cell("Errors by dtype.", goto={"page": "determinism"}))
    _not_ok(page, view.rows[~view.rows["measured"]])
    page.rows("Overview", view.rows, _COLUMNS)


def _edges(page: Canvas, rows: pd.DataFrame) -> None:
    page.answer(edges.answer(rows))
    page.table(edges.HEADINGS, edges.tally(rows))
    _not_ok(page, rows[~rows["measured"]])
    page.rows("Overview", rows, ("case", "impl", "status", "reason", "rel_error"))


def _pictured(rows: pd.DataFrame, focus: list[str], choices: list[Choice]) -> pd.DataFrame:
    """The reader's implementations or else ours, beside the one to use, in the phases that matter most."""
    shown = rows["impl"].isin(focus or [OURS])
    for choice in choices:
        if not choice.sparse or all(each.sparse for each in choices):
            shown |= (rows["suite"] == choice.op) & (rows["impl"] == choice.impl)
    rows = rows[shown] if shown.any() else rows
    main = {phase for _, phases in rows.groupby("suite")["phase"] for phase in main_phases(phases)}
    return rows[rows["phase"].isin(main)]


def _choices(page: Canvas, choices: list[Choice], rows: pd.DataFrame) -> None:
    steady = {}
    if not all(choice.deterministic for choice in choices):
        steady = {choice.label: choice for choice in advice.choices(rows, deterministic=True)}
    # Sparse calls are long, so they get their own table and leave each of the others one line.
    for sparse, title in ((False, "For"), (True, "Sparse allowed")):
        lines = []
        for choice in (choice for choice in choices if choice.sparse == sparse):
            lines.append((choice.op, code_of(choice), choice.gain, "yes" if choice.deterministic else "no"))
            if not choice.deterministic and (other := steady.get(choice.label)):
                lines.append((f"{choice.op}, deterministic", code_of(other), other.gain, "yes"))
        if lines:
            page.table((title, "Use", "Mean speed over stock's dense call", "Deterministic"), lines)


def _without_special_bags(page: Canvas, rows: pd.DataFrame, choices: list[Choice]) -> None:
    for choice in (choice for choice in choices if choice.bags and not choice.sparse):
        own = rows[(rows["suite"] == choice.op) & (rows["impl"] == choice.impl) & rows["sparse"].isna()]
        if gains := advice.gains(own[~advice.is_special_bag(own)]):
            page.note(f"Without {choice.bags}, {choice.impl} on {choice.op}: {advice.in_words(gains)}.")


def _replayed(page: Canvas, kinds: pd.DataFrame) -> None:
    page.table(
        ("Recorded call", "Op", "Times made", "Each, as made", "Use"),
        [
            (
                *(kind["workload"], kind["op"], f"{kind['calls']:,}", words.seconds(kind["as_made_s"])),
                Cell(kind["impl"], f"{words.times(kind['gain'])} as fast", "impl")
                if pd.notna(kind["impl"])
                else "as it is",
            )
            for kind in records(kinds)
        ],
    )
    page.note(
        "These are the lookups alone.", Cell("A diagnosis", goto={"page": "model"}), "times the whole step."
    )


def _losses(page: Canvas, standing: Standing, rows: pd.DataFrame) -> None:
    if standing.rivals:
        page.note(
            f"The rivals of {standing.name} are {words.listing(in_order(standing.rivals))}.", verdicts.RULE
        )
    if (lost := standing.losses).empty:
        return
    page.heading(f"Where {standing.name} loses")
    page.table(
        (
            "Case",
            f"Its {clock_of(rows[rows['case'].isin(lost['case'])])}",
            "Fastest rival",
            "Its speed ÷ the rival's",
        ),
        [
            (
                case_link(row["case"]),
                Cell(row["impl"], words.seconds(row["time_median_s"]), "impl"),
                Cell(row["impl_rival"], words.seconds(row["time_median_s_rival"]), "impl"),
                words.times(row["lead"]),
            )
            for row in records(lost)
        ],
    )


def _not_ok(page: Canvas, rows: pd.DataFrame) -> None:
    if rows.empty:
        return
    cases: dict[tuple[str, ...], list[str]] = {}
    listed = records(rows[["status", "impl", "reason", "case"]])
    for row in sorted(listed, key=lambda row: row["status"] not in FAILURES):
        alone = row["case"] if row["status"] in FAILURES else ""  # each failure gets a line
        cases.setdefault((row["status"], row["impl"], words.plain(row["reason"]), alone), []).append(
            row["case"]
        )
    page.heading("Rows that failed or did not run")
    page.table(
        ("Status", "Implementation", "Case", "Reason"),
        [
            (
                Cell(words.spaced(status), kind="bad" if status in FAILURES else ""),
                Cell(impl, kind="impl"),
                case_link(first, f"and {len(others)} more" if others else ""),
                words.shorten(reason, 300),
            )
            for (status, impl, reason, _), (first, *others) in cases.items()
        ],
    )
