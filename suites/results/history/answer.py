"""Every step in a set of runs, worst first. The terminal, the dashboard and the report all show this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pandas as pd

from suites.model.config import HistoryConfig
from suites.model.measurement import Row
from suites.results.history import exact, times, tracks
from suites.results.history.step import Step
from suites.results.words import count


@dataclass(frozen=True)
class History:
    steps: list[Step]
    runs: int  # that are in a track
    comparable: bool  # whether any track has two
    recent: int
    notes: list[str]

    def keeping(self, wanted: Callable[[Row], bool]) -> "History":
        """Filters come last, so that they cannot remove the control."""
        return replace(self, steps=[step for step in self.steps if wanted(step.row)])

    def alarms(self, step: Step) -> bool:
        return step.is_regression and step.age < self.recent

    def label(self, step: Step) -> str:
        if step.is_regression:
            return "regression" if self.alarms(step) else "older regression"
        return "undone since" if step.undone else "worse, by no commit" if step.worse else "improvement"

    @property
    def summary(self) -> str:
        if not self.comparable:
            return "There is no history yet: it takes two runs of committed code on one kind of machine."
        if not self.steps:
            return f"No step found in {count(self.runs, 'run')}."
        alarms = sum(map(self.alarms, self.steps))
        found = count(alarms, "recent regression") if alarms else "No recent regression"
        return f"{found} among {count(len(self.steps), 'step')} in {count(self.runs, 'run')}."


def find(rows: pd.DataFrame, config: HistoryConfig) -> History:
    """`rows` come from `tracks.read`."""
    found, steps = list(tracks.split(rows)), []
    placed = {run["run_id"] for track in found for run in track.runs}
    for track in found:
        commits = _commits([other for other in found if other.of_plugins == track.of_plugins])
        own = [*times.steps(track, config.threshold), *exact.steps(track, config.peak_tolerance)]
        steps += [replace(step, age=_age(step, track.commits_of(step.row), commits)) for step in own]
    comparable, notes = (
        any(len(track.runs) > 1 for track in found),
        dict.fromkeys(_notes(rows, found, config)),
    )
    history = History(steps, len(placed), comparable, config.recent, list(notes))
    steps.sort(key=lambda step: (history.alarms(step), step.is_regression, step.severity), reverse=True)
    return history


def _commits(alike: list[tracks.Track]) -> list[str]:
    """Those that were run on any machine, oldest first."""
    runs = pd.DataFrame(
        [run for track in alike for run in track.runs], columns=["order", "first_run", "commit"]
    )
    return list(runs.sort_values(list(runs.columns))["commit"].unique())


def _age(step: Step, measured: list[str], commits: list[str]) -> int:
    """In commits, so that shards and reruns age nothing. `measured` are those at which its row was run."""
    since_first = measured[::-1].index(step.first["commit"])
    idle = commits[::-1].index(measured[-1])  # or a retired case or machine would alarm for ever
    return max(since_first, idle)


def _notes(rows: pd.DataFrame, found: list[tracks.Track], config: HistoryConfig) -> Iterator[str]:
    for track in found:
        for position in track.moves("torch_version"):
            old, new = track.runs[position - 1 : position + 1]
            yield f"torch went from {old['torch_version']} to {new['torch_version']} at {new['commit'][:9]}."
    # A run of a plug-in goes by the plug-in's commit. A team that installed a wheel has none of ours.
    of_plugins = set(rows.loc[rows["origin"] == "plugin", "run_id"].unique())
    runs = (run for track in found for run in track.runs)
    placed = {run["run_id"] for run in runs if "embedlab_commit" in run or run["run_id"] not in of_plugins}
    if left_out := rows["run_id"].nunique() - len(placed):
        yield f"Left out: the rows of {count(left_out, 'run')} whose code no commit holds."
    if (kinds := len({tuple(track.runs[0][name] for name in tracks.MACHINE) for track in found})) > 1:
        yield f"The runs differ in hardware, threads or allocator: {kinds} kinds are followed apart."
    if found:
        yield (
            f"A step in time takes two runs on each side, and must be over {100 * config.threshold:g}%. "
            f"A step is recent for {count(config.recent, 'commit')}."
        )
