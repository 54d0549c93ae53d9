"""The reader's filters, which apply to runs and to comparisons alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from dashboard import labels

LABELS = {
    name: labels.LABELS[name].capitalize() for name in ("suite", "phase", "impl", "dtype", "index_dtype")
}
TEXT_KEY, TEXT_LABEL = "k", "Case id contains"
KEYS = (*LABELS, TEXT_KEY)  # in the URL
_PLACE_IN_ID = {"suite": 0, "phase": -3, "dtype": -2, "index_dtype": -1}


@dataclass(frozen=True)
class Filters:
    chosen: Mapping[str, Sequence[str]] = field(default_factory=dict)
    text: str = ""  # part of the case id

    @property
    def impls(self) -> Sequence[str]:
        return self.chosen.get("impl", ())

    @property
    def terms(self) -> dict[str, Sequence[str]]:
        """The values of each filter that is set, by its label."""
        terms = {LABELS[name]: values for name, values in self.chosen.items() if values}
        return terms | ({TEXT_LABEL: [self.text]} if self.text else {})

    @property
    def of_cases(self) -> "Filters":
        """Without the choice of implementations."""
        return Filters({**self.chosen, "impl": ()}, self.text)

    def apply(self, rows: pd.DataFrame) -> pd.DataFrame:
        keep = rows["case"].str.contains(self.text, case=False, regex=False)
        for name, values in self.chosen.items():
            if values:
                column = rows[name] if name in rows else rows["case"].str.split("/").str[_PLACE_IN_ID[name]]
                keep &= column.isin(values)
        return rows if keep.all() else rows[keep]
