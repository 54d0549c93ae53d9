"""What should I use for my own shape, and how do I measure it?"""

import pandas as pd

from dashboard import words
from dashboard.canvas import Canvas, Cell, case_link
from dashboard.views.common import Record, View, code_of, main_phases, records
from dashboard.views.elsewhere import offer, run_command, run_link
from suites.model.cases import DTYPE_BYTES
from suites.results import BASELINE, advice, nearest
from suites.results.nearest import Shape

_LISTED = 3  # cases of each phase
_FAR = 8  # beyond this distance a case may well have another winner


def show(page: Canvas, view: View) -> None:
    outlines = {run: run.outline() for run in (view.run, *view.catalog.distinct)}
    ops = pd.concat([rows[rows["suite_kind"] == "op"] for rows in outlines.values()])
    if ops.empty:
        page.answer("No run in this folder has timed an op. This one does:")
        page.command(run_command(view.run, "--preset=survey"))
        return
    shape = _ask(page, ops)
    whole = view.run.rows()
    found = nearest.cases(whole, shape)
    phases = main_phases(found["phase"])
    near = [case for phase in phases for case in records(found[found["phase"] == phase][:_LISTED])]
    rows = {case["case"]: whole[whole["case"] == case["case"]] for case in near}
    for phase in phases:
        first = next(case for case in near if case["phase"] == phase)
        page.answer(*_advice(first, rows[first["case"]], shape))
    if found.empty:
        page.answer(f"This run has timed no dense case of {shape.op}.")
    if far := [phase for phase in phases if found.loc[found["phase"] == phase, "distance"].min() > _FAR]:
        kinds = words.listing(map(words.spaced, far), "or")
        page.warn(f"No {kinds} case of this run is close to your shape, so yours may have another winner.")
    distances = {run: nearest.cases(own, shape)["distance"].min() for run, own in outlines.items()}
    best = min((run for run in distances if distances[run] >= 1), key=distances.__getitem__, default=view.run)
    if best != view.run:
        page.note(
            f"Another run has {'this shape' if distances[best] == 1 else 'a nearer case'}:", run_link(best)
        )

    page.heading("Measure your shape")
    has_op = next(run for run, own in outlines.items() if (own["suite"] == shape.op).any())
    offer(page, run_command(view.run if has_op.is_reference else has_op, *shape.flags))
    page.note("Its indices are uniform. Add --zipf=1.1 for skewed ones, or --trace=FILE for your own.")
    if near:
        page.heading("The nearest measured cases")
        page.table(
            ("Case", "It has", "Use", "Speed over stock", "Too close to call"),
            [_line(case, rows[case["case"]], shape) for case in near],
        )
        page.note(
            "The nearest case has the smallest product of the factors by which its sizes differ from yours. "
            f"Another value type counts as a factor of {nearest.OTHER_DTYPE}."
        )
        columns = ("case", "impl", "status", "rows", "dim", "lookups", "time_median_s", "speedup")
        page.rows(f"Nearest to {' '.join(shape.flags)}", pd.concat(rows.values()), columns)


def _ask(page: Canvas, ops: pd.DataFrame) -> Shape:
    names = {name: name for name in sorted(ops["suite"].unique())}
    op = page.choose("my_op", "Op", names, "embedding" if "embedding" in names else None)
    rows = page.number("my_rows", "Rows", 100_000)
    dim = page.number("my_dim", "Width", 64)
    lookups = page.number("my_lookups", "Lookups per call", 16_384)
    bagged = ops.loc[ops["suite"] == op, "bags"].notna().any()
    bag_size = page.number("my_bag_size", "Lookups per bag", 32) if bagged else None
    dtype = page.choose("my_dtype", "Value type", {name: name for name in DTYPE_BYTES})
    return Shape(op, rows, dim, lookups, dtype, bag_size)


def _advice(case: Record, rows: pd.DataFrame, shape: Shape) -> list[str | Cell]:
    opening = f"On the nearest {words.spaced(case['phase'])} case, which has {_differences(case, shape)},"
    if not (choice := next(advice.choices(rows), None)):
        return [opening, "no implementation has a time that counts."]
    speed = f": {words.times(gain)} stock's speed." if (gain := _gain(choice)) else "."
    parts: list[str | Cell] = [
        opening,
        "use",
        code_of(choice),
        speed if choice.impl != BASELINE else ": nothing beat it clearly.",
    ]
    if not choice.deterministic and (steady := next(advice.choices(rows, deterministic=True), None)):
        parts += ["It is not deterministic; for that, use", code_of(steady), "."]
    return parts


def _gain(choice: advice.Choice) -> float | None:
    return next(iter(choice.gains.values()), None)


def _line(case: Record, rows: pd.DataFrame, shape: Shape) -> list[str | Cell]:
    line: list[str | Cell] = [case_link(case["case"]), _differences(case, shape)]
    if not (choice := next(advice.choices(rows), None)):
        return [*line, "none has a time that counts", "", ""]
    gain = _gain(choice)
    return [*line, code_of(choice), words.times(gain) if gain else "no baseline", ", ".join(choice.level)]


def _differences(case: Record, shape: Shape) -> str:
    nouns = {"rows": "{} rows", "dim": "width {}", "lookups": "{} lookups", "bag_size": "bags of {}"}
    found = [
        noun.format(f"{case[name]:,.0f}")
        for name, noun in nouns.items()
        if getattr(shape, name) and pd.notna(case[name]) and case[name] != getattr(shape, name)
    ]
    found += [case["dtype"]] * (case["dtype"] != shape.dtype)
    return words.listing(found or ["your shape"])
