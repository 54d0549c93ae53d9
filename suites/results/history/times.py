"""Steps in time. They are sought against the control that leaves less noise, and must show against both."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from suites.model.measurement import BASELINE
from suites.results import verdicts, words
from suites.results.gates import GUARDED
from suites.results.history import changepoints
from suites.results.history.changepoints import SHORTEST, STRAY, Change
from suites.results.history.lines import Controls, Line, level, timed
from suites.results.history.step import STOCK_TOO, THROTTLED, UNDECIDED, Step
from suites.results.history.tracks import Track

FEWEST_RUNS = 2 * SHORTEST  # that can show a step
_CONFIRMING = 0.4  # the share of a step that must show in every other view
_NEAR = 15  # points on each side that confirm a step; further off, the other control may step by itself


def steps(track: Track, threshold: float) -> Iterator[Step]:
    controls, rows = Controls(track.stock, len(track.runs)), track.rows
    if not track.moves("torch_version"):  # nothing else changes stock or a peer
        rows = rows[rows["origin"].isin(GUARDED)]
    for step in _of_lines(track, list(controls.lines(rows)), threshold):
        if step.row["origin"] in GUARDED or _upgraded(step):
            yield step
    yield from _of_the_controls(track, controls, threshold)


def _upgraded(step: Step) -> bool:
    return bool(step.base["torch_version"] != step.head["torch_version"])


def _of_the_controls(track: Track, controls: Controls, threshold: float) -> Iterator[Step]:
    """What slows stock too makes no step in any other row, so it would otherwise pass unseen."""
    stock = replace(track, rows=track.stock)
    # Against the typical case, and the times as measured must have grown too.
    lines = [replace(line, controlled=[line.values, line.raw]) for line in controls.lines(track.stock)]
    if not lines:
        return
    others = timed(track.rows[track.rows["impl"] != BASELINE]).groupby("case")
    positions = {run["run_id"]: position for position, run in enumerate(track.runs)}
    for step in _of_lines(stock, lines, threshold):
        if step.worse and not step.undone and not _upgraded(step):
            change, case = step.change, step.row["case"]
            if case in others.groups:
                own = others.get_group(case)
                late = own["position"] >= positions[step.first["run_id"]]
                after, before = (own[side].groupby("impl")["log"].median() for side in (late, ~late))
                if (after - before >= _CONFIRMING * math.log(step.ratio or 1)).all():
                    change += ", and every other implementation slowed with it"
            yield replace(step, change=change, doubt=step.doubt or STOCK_TOO)

    # Stock's typical case. Its rows are those of the longest line, but the step is of no one case.
    longest = max(lines, key=lambda line: len(line.places))
    slowness = controls.slowness[longest.positions]
    for step in _of_lines(stock, [replace(longest, raw=slowness, controlled=[slowness])], threshold):
        if step.worse and not step.undone:
            change = f"{words.change(step.ratio or 1)}, so the machine or torch may have slowed"
            yield replace(step, change=change, doubt=step.doubt or STOCK_TOO, of_one_case=False)


def _of_lines(track: Track, lines: Sequence[Line], threshold: float) -> Iterator[Step]:
    upgrades, least = track.moves("torch_version"), math.log1p(threshold)
    found = iter(changepoints.find([line.values for line in lines if len(line.values) >= FEWEST_RUNS]))
    for line in lines:
        changes = next(found) if len(line.values) >= FEWEST_RUNS else []
        cuts = np.searchsorted(line.positions, upgrades).tolist()
        sized = [(change, _size(line, change, cuts)) for change in changes]
        sized = [(change, size) for change, size in sized if abs(size) > least]
        for number, (change, size) in enumerate(sized):
            left = sum(later for _, later in sized[number:]) * np.sign(size)
            yield replace(_step(track, line, change, size), undone=bool(left <= least))

        # The newest point alone makes no level, but a reader should not have to wait for the next.
        last = len(line.values) - 1
        change = Change(changes[-1].place if changes else 0, last, last + 1, last, last)
        size = _size(line, change, cuts)
        if verdicts.within(math.exp(size), _margin(line.values[:last]), threshold) == verdicts.SLOWER:
            step = _step(track, line, change, size)
            yield replace(step, doubt=step.doubt or UNDECIDED)


def _margin(earlier: np.ndarray) -> float:
    """How far one more point may fall from these by chance."""
    if len(earlier) >= FEWEST_RUNS:
        return STRAY * changepoints.noise(earlier)
    return verdicts.Z * 2 * verdicts.USUAL_SPREAD  # four processes' biases: two runs, each with its control


def _step(track: Track, line: Line, change: Change, size: float) -> Step:
    first, base, head = (
        track.runs[line.positions[i]] for i in (change.place, change.earliest - 1, change.latest)
    )
    before, after = slice(change.start, change.place), slice(change.place, change.stop)
    text = f"{words.change(math.exp(size))}, at {words.seconds(math.exp(np.median(line.raw[after])))}"
    text += "" if line.controlled else ", with no stock row to rule out the machine"
    slow, quick = (after, before) if size > 0 else (before, after)
    if len(throttled := line.places[slow][line.throttled[slow]]):
        why = track.row(throttled[-1])["throttle_reasons"]
        text += f", but the GPU throttled in {len(throttled)} of the slower runs"
        text += f" ({words.spaced(why)})" if why else ""
    # A GPU that always throttles must not hide a regression.
    explains = line.throttled[slow].mean() >= 0.5 > line.throttled[quick].mean()
    row = track.row(line.places[change.place])
    return Step(
        "time", text, size > 0, False, row, first, base, head, math.exp(size), THROTTLED if explains else ""
    )


def _size(line: Line, change: Change, upgrades: list[int]) -> float:
    """The step's log ratio, or 0 if another view does not show enough of it."""

    def shift(values: np.ndarray, start: int, stop: int) -> float:
        return level(values[change.place : stop]) - level(values[start : change.place])

    size, others = shift(line.values, change.start, change.stop), line.controlled[1:]
    start = max(change.start, change.place - _NEAR, *(cut for cut in upgrades if cut < change.earliest))
    stop = min(change.stop, change.place + _NEAR, *(cut for cut in upgrades if cut > change.latest))
    if any(change.earliest <= cut <= change.latest for cut in upgrades):
        others = [*others, line.raw]  # the upgrade may have changed the control itself
    return (
        size if all(shift(values, start, stop) * size >= _CONFIRMING * size**2 for values in others) else 0.0
    )
