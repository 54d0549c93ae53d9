"""Every step in a set of runs, worst first. The terminal, the dashboard and the report all show this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import pandas as pd

from suites.model.config import HistoryConfig
from suites.model.measurement import Row
from suites.results.history import exact, times, tracks
from suites.results.history.step import STOCK_TOO, THROTTLED, UNDECIDED, Step
from suites.results.history.times import FEWEST_RUNS
from suites.results.words import count

_DOUBTS = {
    UNDECIDED: "Slower in the newest run, and undecided until the next",
    STOCK_TOO: "Stock itself slowed, so no commit is blamed",
    THROTTLED: "Changed with the GPU's throttling, so no commit is blamed",
}


@dataclass(frozen=True)
class History:
    steps: list[Step]
    doubtful: list[Step]  # changes in time that are no step, each with its `doubt`
    runs: int  # that are in a track
    longest: int  # the runs of the longest track
    recent: int
    notes: list[str]

    def keeping(self, wanted: Callable[[Row], bool]) -> "History":
        """Filters come last, so that they cannot remove the control."""
        steps, doubtful = (
            [step for step in each if wanted(step.row) or not step.of_one_case]
            for each in (self.steps, self.doubtful)
        )
        return replace(self, steps=steps, doubtful=doubtful)

    def alarms(self, step: Step) -> bool:
        return step.is_regression and step.age < self.recent

    def label(self, step: Step) -> str:
        if step.is_regression:
            return "regression" if self.alarms(step) else "older regression"
        if step.undone:
            return "undone since"
        return step.doubt or ("worse, by no commit" if step.worse else "improvement")

    @property
    def headline(self) -> list[str]:
        """Sentences that count the steps, and name the worst of all that stands and the largest change."""
        if self.longest < 2:
            return ["There is no history yet: it takes two runs of committed code on one kind of machine."]
        lasting = [step for step in (*self.steps, *self.doubtful) if not step.undone]
        groups = {"The worst regression": [step for step in lasting if step.is_regression]}
        groups |= {title: [step for step in lasting if step.doubt == key] for key, title in _DOUBTS.items()}
        sentences, named = [self._count()], []
        for title, group in groups.items():
            if group:
                named.append(worst := max(group, key=lambda step: step.severity))
                more = f" It is the largest of {len(group)}." * bool(worst.doubt and len(group) > 1)
                sentences.append(f"{title}: {worst.subject} {worst.change}.{more}")
        largest = max((step for step in lasting if step.ratio), key=lambda step: step.size, default=None)
        if largest and largest not in named:
            sentences.append(f"The largest lasting change: {largest.subject} {largest.change}.")
        return sentences

    def _count(self) -> str:
        runs = count(self.runs, "run")
        if not self.steps:
            few = f", but a step in time takes {FEWEST_RUNS} to show" * (self.longest < FEWEST_RUNS)
            return f"No step found in {runs}{few}."
        recent, standing = sum(map(self.alarms, self.steps)), sum(s.is_regression for s in self.steps)
        kinds = {"recent regression": recent, "older regression": standing - recent}
        found = " and ".join(count(n, kind) for kind, n in kinds.items() if n) or "No regression"
        verb = "still stand" if standing > 1 else "still stands"
        return f"{found} {verb}, among {count(len(self.steps), 'step')} in {runs}."


def find(rows: pd.DataFrame, config: HistoryConfig) -> History:
    """`rows` come from `tracks.read`."""
    found, steps, doubtful = list(tracks.split(rows)), [], {}
    placed = {run["run_id"] for track in found for run in track.runs}
    for track in found:
        commits = _commits([other for other in found if other.of_plugins == track.of_plugins])
        for step in (*times.steps(track, config.threshold), *exact.steps(track, config.peak_tolerance)):
            if step.doubt:  # stock's rows are in the plug-ins' track too
                doubtful[step.subject, step.first["run_id"]] = step
            else:
                steps.append(replace(step, age=_age(step, track.commits_of(step.row), commits)))
    history = History(
        steps,
        sorted(doubtful.values(), key=lambda step: step.severity, reverse=True),
        len(placed),
        max((len(track.runs) for track in found), default=0),
        config.recent,
        list(dict.fromkeys(_notes(rows, found, config))),
    )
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
