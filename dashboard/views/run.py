"""What heads every page: which run this is, and what to know before trusting it."""

from collections.abc import Iterator

from dashboard import words
from dashboard.canvas import Canvas, Cell, Origin, case_link
from dashboard.catalog import Run
from dashboard.filters import KEYS
from dashboard.views.common import View, clock_of, clocks_of, records, report_skipped
from dashboard.views.elsewhere import run_link
from suites.results import FAILURES

_MOST_RULED_OUT = 4


def source_of(view: View) -> Origin:
    return Origin(view.run.key, view.run.summary, view.filters)


def name_newer_run(page: Canvas, view: View) -> None:
    """A URL names its run, so a reload would otherwise never show a new one."""
    if (newest := view.catalog.newest) and newest != view.run:
        kind = "a run of your own" if view.run.is_reference else "a newer run"
        page.warn(f"This folder has {kind}:", run_link(newest, base=""))


def describe_run(page: Canvas, view: View) -> None:
    whole = view.run.rows()
    page.note(
        view.run.summary,
        _clock(view),
        f"The filters keep {len(view.rows)} of {len(whole)} rows." * (len(view.rows) < len(whole)),
        "The implementations that they hide still compete." * (len(view.rows) < len(view.everyone)),
    )
    report_skipped(page, view.catalog.skipped)
    _ruled_out(page, view)
    page.warn(*_incomplete(view.run))


def _incomplete(run: Run) -> Iterator[str]:
    whole = run.rows()
    done, planned = len(run.cases), whole["cases_planned"].max()
    if done < planned:
        yield f"This run is unfinished: {done} of {planned:.0f} cases. Its --resume finishes it."
    for column in ("device_name", "allocator"):
        if len(kinds := whole[column].dropna().unique()) > 1:
            yield (
                f"This run mixes {words.listing(kinds)}. Each ratio is taken within one case on one device, "
                "but means and sweeps span them all."
            )


def _clock(view: View) -> str:
    if not view.run.on_gpu or (clock := clock_of(view.rows)) == "time":
        return ""
    timed = view.rows[view.rows["time_median_s"].notna()]
    if (walled := clocks_of(timed) == "wall").all() or not walled.any():
        return f"Times are {clock}."
    return (
        f"Times are device time, but wall time in {walled.sum()} of {len(timed)} rows; each case says which."
    )


def _ruled_out(page: Canvas, view: View) -> None:
    """From the whole run, so that no filter hides why an implementation cannot win."""
    whole = view.run.rows()
    failed = whole[whole["status"].isin(FAILURES) & whole["suite"].isin(view.rows["suite"].unique())]
    groups = list(failed.groupby(["suite", "impl"], sort=False))
    groups.sort(key=lambda group: group[0][1] not in view.focus)
    for (suite, impl), rows in groups[:_MOST_RULED_OUT]:
        first = records(rows[:1])[0]
        everywhere = {**dict.fromkeys(KEYS, ""), "page": "overview", "suite": str(suite), "impl": str(impl)}
        page.warn(
            f"{impl} is ruled out of {suite}, where it failed {words.count(len(rows), 'case')}:",
            f"{first['status']} in",
            case_link(first["case"]),
            Cell(f"and {len(rows) - 1} more", goto=everywhere) if len(rows) > 1 else "",
        )
    if rest := groups[_MOST_RULED_OUT:]:
        page.warn(f"Also ruled out: {words.listing(f'{impl} of {suite}' for (suite, impl), _ in rest)}.")
