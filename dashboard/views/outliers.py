"""The few cases that make a mean of ratios unlike most of them."""

import numpy as np
import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, case_link
from suites.results import ranking

_FAR = 3  # times above or below the median


def name_outliers(page: Canvas, ratios: pd.Series, what: str) -> None:
    """`ratios` are by case, and `what` names them."""
    distance = np.log(ratios / ratios.median()).abs()  # type: ignore[attr-defined]
    far = distance > np.log(_FAR)
    if not far.any() or far.sum() >= (~far).sum():
        return
    page.heading(f"Outliers in {what}")
    page.note(
        f"The mean over {len(ratios)} cases is {words.times(ranking.geomean(ratios))}. Without those below, "
        f"which are over {_FAR}× from the median, it is {words.times(ranking.geomean(ratios[~far]))}."
    )
    order = distance[far].sort_values(ascending=False).index
    page.table(("Case", what), [(case_link(case), words.times(ratios[case])) for case in order])
