"""What the studies share."""

from collections.abc import Callable

import pandas as pd
from torch import Tensor

from suites.registry import Suite
from suites.studies import findings

Lazy = Callable[
    [], Callable[..., Tensor]
]  # gives an op when asked, so that embedlab is imported on first use


class Study(Suite):
    def finding(self, rows: pd.DataFrame) -> str | None:
        return findings.finding(self.name, rows)
