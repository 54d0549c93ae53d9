"""A diagnosis in sentences and tables, for a terminal, a notebook and the dashboard alike."""

import textwrap
from html import escape

import pandas as pd

from suites.results import words
from suites.results.diagnoses import Diagnosis, Outcome

Advice = tuple[str, str | None]  # a sentence or two, and the lines to paste

_LISTED_SITES = 6
_WIDTH = 100
_MACHINERY = (
    "Speed-ups are over the step as written, in paired turns, with 95% intervals. A remedy's time is that "
    "step's over its speed-up."
)
_EARLIER_VERSION = (
    "An earlier version made this diagnosis. It tried no checkpoint, compared no gradients or optimizer "
    "state, and could call a more exact result wrong. Run it again before you rely on it."
)
_FATES = {"skipped": "Not tried", "withdrawn": "Withdrawn as unsafe"}


class Report(Diagnosis):
    """A diagnosis that shows itself, in a terminal and in a notebook."""

    @property
    def verdict(self) -> str:
        return advice(self)[0][0]

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def advice(report: Diagnosis) -> list[Advice]:
    """The verdict comes first."""
    share, found = words.percent(float(f"{report.lookup_share:.2g}")), list[Advice]()
    if report.sites.empty:
        found.append(("The lookups are not the problem: none was seen in this step. Change nothing.", None))
    elif not report.lookups_matter:
        found.append(
            (f"The lookups are not the problem: they take {share} of the step. Change nothing.", None)
        )
    elif advised := report.advised:
        gain = f"{advised.remedy} makes the step {words.times(advised.speedup or 1)} as fast"
        found.append(
            (f"The lookups take {share} of the step. Using {gain}{_agreement(advised)}.", advised.code)
        )
    else:
        verdict = f"The lookups take {share} of the step, but no safe remedy clearly gained 5%."
        found.append((f"{verdict} Change nothing.", None))
    if not report.reproducible and not (report.advised and report.advised.reproducible):
        steady = [outcome for outcome in report.outcomes if outcome.safe and outcome.reproducible]
        if best := max(steady, key=lambda outcome: outcome.speedup or 0, default=None):
            unclear = (best.speedup_low or 0) <= 1 <= (best.speedup_high or 1)
            speed = "not clearly faster or slower" if unclear else f"{words.times(best.speedup or 1)} as fast"
            found.append((f"If you need the same bits on every run, use {best.remedy}: {speed}.", best.code))
    return found


def _agreement(outcome: Outcome) -> str:
    if outcome.more_exact:
        return ", and is more exact than the step as written"
    if outcome.difference is None:
        return "; whether it reaches the same parameters could not be checked"
    return f", and reaches the same parameters {'bit for bit' if outcome.same_bits else 'to rounding'}"


def repeatability(report: Diagnosis) -> str:
    if not (found := report.divergence):
        if report.parameters_only:
            return "Two runs from the same seed reached the same parameters bit for bit."
        return "The step repeats bit for bit from the same seed: gradients, parameters and optimizer state."
    if found.op and found.is_lookup is None:
        cause = f"Two more runs without compiling did not differ, so the likely cause is {found.op}."
    elif found.op:
        cause = (
            f"The first thing to differ is {found.op}, which is {'' if found.is_lookup else 'not '}a lookup."
        )
    elif found.is_lookup is None:
        cause = "Two more runs, watched op by op, did not differ, so the cause is unknown."
    else:
        cause = (
            "No op is to blame: the runs get other data, random numbers or state. Make the data and any "
            "GradScaler or scheduler in build(), and draw random numbers from torch's seeded generator."
        )
    return f"The step does not repeat bit for bit from the same seed. {cause}"


def sites(report: Diagnosis, most: int = _LISTED_SITES) -> pd.DataFrame:
    shown = report.sites
    if len(shown) > most + 1:
        rest = shown[most:].drop(columns=["site", "op"]).sum()
        shown = pd.concat(
            [shown[:most], pd.DataFrame([{"site": f"{len(shown) - most} more", "op": "", **rest}])]
        )
    parts = {
        str(name).removesuffix("_s").capitalize(): shown[name] for name in shown if str(name).endswith("_s")
    }
    return pd.DataFrame(
        {
            "Lookup": shown["site"].map(words.one_line),
            "Op": shown["op"],
            "Calls": shown["calls"].map("{:.0f}".format),
            **{label: seconds.map(words.seconds) for label, seconds in parts.items()},
            "Share": shown["share"].map("{:.1%}".format),
        }
    )


def remedies(report: Diagnosis) -> pd.DataFrame:
    def cells(outcome: Outcome) -> dict[str, str]:
        interval = f" ({outcome.speedup_low:.2f} to {outcome.speedup_high:.2f})" if outcome.pairs else ""
        return {
            "Remedy": outcome.remedy,
            "Step": words.seconds((report.outcomes[0].time_s or 0) / (outcome.speedup or 1)),
            "Speed-up": f"{outcome.speedup:.2f}×{interval}",
            "Peak": words.MISSING if outcome.peak_bytes is None else words.size(outcome.peak_bytes),
            "Repeats": {True: "yes", False: "no", None: words.MISSING}[outcome.reproducible],
        }

    return pd.DataFrame([cells(outcome) for outcome in report.outcomes if outcome.safe])


def footnotes(report: Diagnosis) -> list[str]:
    timed = [outcome for outcome in report.outcomes[1:] if outcome.safe]
    lines = [_MACHINERY] if timed else []
    lines += [
        f"More exact: {outcome.remedy} differs from the step as written, and agrees with that step when its "
        "sums and updates use higher precision."
        for outcome in timed
        if outcome.more_exact
    ]
    for outcome in (outcome for outcome in report.outcomes if outcome.status != "ok"):
        fate = _FATES.get(outcome.status, f"Failed ({words.spaced(outcome.status)})")
        lines.append(f"{fate}: {outcome.remedy}, because {words.one_line(outcome.reason or '').rstrip('.')}.")
    return [*lines, *report.notes, *[_EARLIER_VERSION] * report.parameters_only]


def title(report: Diagnosis) -> str:
    return f"{words.one_line(report.name)} on {report.machine}"


def as_text(report: Diagnosis) -> str:
    def wrapped(text: str) -> str:
        return textwrap.fill(text, _WIDTH)

    tables = [_aligned(table) for table in (sites(report), remedies(report)) if len(table)]
    blocks = [title(report), *tables, "\n".join(map(wrapped, [*footnotes(report), repeatability(report)]))]
    for sentence, code in advice(report):
        paste = " After building the model and its optimizer, add:" if code else ""
        blocks += [wrapped(sentence + paste), *([textwrap.indent(code, "    ")] if code else [])]
    return "\n\n".join(blocks)


def _aligned(table: pd.DataFrame) -> str:
    """Names to the left, and figures to the right."""
    columns = []
    for name in table:
        cells = [str(name), *table[name]]
        pad = str.ljust if name in ("Lookup", "Op", "Remedy", "Speed-up") else str.rjust
        columns.append([pad(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def as_html(report: Diagnosis) -> str:
    parts = [f"<h4>{escape(title(report))}</h4>"]
    for sentence, code in advice(report):
        parts += [f"<p><b>{escape(sentence)}</b></p>", f"<pre>{escape(code)}</pre>" if code else ""]
    parts += [
        table.to_html(index=False, border=0) for table in (sites(report), remedies(report)) if len(table)
    ]
    parts += [f"<p>{escape(line)}</p>" for line in (*footnotes(report), repeatability(report))]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
