"""Which rows were timed so badly that a conclusion could change?"""

from functools import lru_cache

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, case_link
from dashboard.catalog import Run
from dashboard.views.common import View, records, with_interval
from suites.results.cautions import Caution, cautions

_COLUMNS = ("case", "impl", "time_median_s", "margin", "processes", "caution")


@lru_cache(maxsize=16)
def of_run(run: Run) -> tuple[Caution, ...]:
    """Kept, since they read every sample and no filter changes them."""
    return tuple(cautions(run.rows()))


def announce(page: Canvas, view: View) -> None:
    """Those that bear on a case on show."""
    if faults := [each.fault for each in of_run(view.run) if each.rows["case"].isin(view.rows["case"]).any()]:
        scope = "In the whole run:" * bool(view.filters.terms)
        page.warn(scope, *faults, Cell("See the rows.", goto={"page": "cautions"}))


def show(page: Canvas, view: View) -> None:
    if not (found := of_run(view.run)):
        page.answer("Nothing that this run recorded about its timing could change a conclusion.")
        return
    for caution in found:
        page.answer(caution.fault, caution.remedy)
        throttled = caution.rows["throttle_reasons"].notna().any()
        page.table(
            ("Case", "Implementation", "Time and its interval", *["Throttled by"] * int(throttled)),
            [
                (
                    case_link(row["case"]),
                    Cell(row["impl"], kind="impl"),
                    with_interval(row)["text"],
                    *[words.spaced(words.plain(row["throttle_reasons"]))] * int(throttled),
                )
                for row in records(caution.rows)
            ],
        )
    page.note("Each case's page has its samples, and the command that reruns it.")
    page.rows("Cautions", pd.concat(each.rows.assign(caution=each.fault) for each in found), _COLUMNS)
