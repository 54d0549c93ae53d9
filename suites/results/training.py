"""Who wins a whole training step, from the rows of the `training_step` study."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from suites.results import words
from suites.results.ranking import behind_the_fastest

DENSE, SPARSE, FUSED = "dense gradients", "sparse gradients", "a fused optimizer"
_OPTIMIZERS = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "Adam", "rowwise_adagrad": "row-wise Adagrad"}


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds each row's `approach`, and a label for its `step`."""
    approach = np.select(
        [rows["fused_update"].eq(True), rows["sparse_gradient"].eq(True)], [FUSED, SPARSE], DENSE
    )
    step = rows["workload"] + ", " + rows["optimizer"].replace(_OPTIMIZERS)
    dtype = ", " + rows["dtype"] if rows["dtype"].nunique() > 1 else ""
    return rows.assign(approach=approach, step=step.fillna(rows["case"]) + dtype)


def steps(timed: pd.DataFrame) -> pd.DataFrame:
    """Labelled, with how each row stands against its step's fastest."""
    return behind_the_fastest(labelled(timed))


def parts(timed: pd.DataFrame) -> Iterator[Any]:
    """The study's answer, and then one figure for each step."""
    rows = steps(timed)
    rows = rows[rows.groupby("case")["approach"].transform("nunique") > 1]
    if rows.empty:
        return
    leaders = rows.drop_duplicates("case")
    tied = rows[rows["level"]].groupby("case")["approach"].nunique().gt(1)
    clear = leaders[~leaders["case"].map(tied)]
    sentences = []
    wins = clear["approach"].value_counts()
    for approach, entered in sorted(
        rows.groupby("approach"), key=lambda item: (-wins.get(item[0], 0), -item[1]["level"].sum())
    ):
        won, total = clear[clear["approach"] == approach], words.count(entered["case"].nunique(), "step")
        subject = f"{str(approach).capitalize()} {'was' if approach == FUSED else 'were'}"
        sentences.append(
            f"{subject} the fastest in {len(won)} of {total}, {_where(won)}."
            if len(won)
            else f"{subject} never clearly the fastest, in {total}."
        )
    if tied.any():
        sentences.append(f"There was no clear winner in {words.count(int(tied.sum()), 'step')}.")
    yield " ".join(sentences)
    for case in timed["case"].unique():
        if len(race := rows[rows["case"] == case]):
            first, *others = race.to_dict("records")
            rest = ", ".join(f"{row['impl']} {words.times(row['behind'])}" for row in others)
            yield (
                first["step"],
                f"{first['impl']} takes {words.seconds(first['time_median_s'])}; {rest} as long",
            )


def _where(won: pd.DataFrame) -> str:
    touched = f"with {words.span(won['share_touched'], words.percent)} of the rows touched"
    return touched + (", over micro-batches" if (won["calls"] > 1).all() else "")
