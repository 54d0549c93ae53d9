"""A diagnosis in sentences and tables, for a terminal, a notebook and the dashboard alike."""

import textwrap
from html import escape

import pandas as pd

from suites.results import verdicts, words
from suites.results.diagnoses import Diagnosis, Outcome
from suites.results.difference_text import repeatability

Advice = tuple[str, str | None]  # a sentence or two, and the lines to paste

_LISTED_SITES = 6
_WIDTH = 100
_MACHINERY = (
    "Each speed-up is over the step as written, with its 95% interval. A remedy's time is the first row's "
    "time divided by its speed-up."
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
    share, found = _rounded(report.lookup_share), list[Advice]()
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
            unclear = best.verdict() == verdicts.CLOSE
            speed = "not clearly faster or slower" if unclear else f"{words.times(best.speedup or 1)} as fast"
            found.append((f"If you need the same bits on every run, use {best.remedy}: {speed}.", best.code))
    return found


def _rounded(share: float) -> str:
    return words.percent(float(f"{share:.2g}"))


def _agreement(outcome: Outcome) -> str:
    if outcome.more_exact:
        return ", and is more exact than the step as written"
    if outcome.difference is None:
        return "; whether it reaches the same parameters could not be checked"
    return f", and reaches the same parameters {'bit for bit' if outcome.same_bits else 'to rounding'}"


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
        steps = f" ({outcome.compared_steps} steps)" if outcome.compared_steps else ""
        return {
            "Remedy": outcome.remedy,
            "Step": words.seconds((report.outcomes[0].time_s or 0) / (outcome.speedup or 1)),
            "Speed-up": _speedup(outcome),
            "Peak": words.MISSING if outcome.peak_bytes is None else words.size(outcome.peak_bytes),
            "Repeats": {True: f"yes{steps}", False: "no", None: words.MISSING}[outcome.reproducible],
        }

    return pd.DataFrame([cells(outcome) for outcome in report.outcomes if outcome.safe])


def _speedup(outcome: Outcome) -> str:
    interval = f" ({outcome.speedup_low:.2f} to {outcome.speedup_high:.2f})" if outcome.pairs else ""
    return f"{outcome.speedup:.2f}×{interval}"


def progress(outcome: Outcome) -> str:
    """One row, as it arrives."""
    if outcome.status == "ok":
        return f"{outcome.remedy}: {_speedup(outcome)}"
    fate = _FATES.get(outcome.status, f"Failed ({words.spaced(outcome.status)})")
    return f"{fate}: {outcome.remedy}, because {words.one_line(outcome.reason or '').rstrip('.')}."


def footnotes(report: Diagnosis) -> list[str]:
    timed = [outcome for outcome in report.outcomes[1:] if outcome.safe]
    lines = [_MACHINERY] if timed else []
    if report.data_share is not None:
        lines.insert(0, f"Waiting for data takes {_rounded(report.data_share)} of the step.")
    lines += [
        f"More exact: {outcome.remedy} differs from the step as written, and agrees with that step when its "
        "sums and updates use higher precision."
        for outcome in timed
        if outcome.more_exact
    ]
    lines += [progress(outcome) for outcome in report.outcomes if outcome.status != "ok"]
    return [*lines, *report.notes, *[_EARLIER_VERSION] * report.parameters_only]


def title(report: Diagnosis) -> str:
    return f"{words.one_line(report.name)} on {report.machine}"


def as_text(report: Diagnosis) -> str:
    def wrapped(text: str) -> str:
        return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)

    tables = [_aligned(table) for table in (sites(report), remedies(report)) if len(table)]
    notes = "\n".join(map(wrapped, footnotes(report)))
    blocks = [title(report), *tables, *[notes] * bool(notes), wrapped(repeatability(report))]
    for sentence, code in advice(report):
        paste = " After building the model and its optimizer, add:" if code else ""
        blocks += [wrapped(sentence + paste), *([textwrap.indent(code, "    ")] if code else [])]
    return "\n\n".join(blocks)


def _aligned(table: pd.DataFrame) -> str:
    """Names to the left, and figures to the right."""
    columns = []
    for name in table:
        cells = [str(name), *table[name]]
        pad = str.ljust if name in ("Lookup", "Op", "Remedy", "Speed-up", "Repeats") else str.rjust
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
