"""The reader's filters, which apply to runs and to comparisons alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

LABELS = {
    "suite": "Op or study",
    "phase": "Phase",
    "impl": "Implementation",
    "dtype": "Dtype",
    "index_dtype": "Index dtype",
}
_PLACE_IN_ID = {"suite": 0, "phase": -3, "dtype": -2, "index_dtype": -1}


@dataclass(frozen=True)
class Filters:
    chosen: Mapping[str, Sequence[str]] = field(default_factory=dict)
    text: str = ""  # part of the case id

    def apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        keep = rows["case"].str.contains(self.text, case=False, regex=False)
        for name, values in self.chosen.items():
            if values:
                column = rows[name] if name in rows else rows["case"].str.split("/").str[_PLACE_IN_ID[name]]
                keep &= column.isin(values)
        return rows if keep.all() else rows[keep]
