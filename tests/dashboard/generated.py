"""Random runs and filters, and what is true of them, worked out without the code under test."""

import itertools
import math
import random
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from dashboard.filters import Filters
from tests.dashboard.helpers import row, write
from tests.dashboard.recorder import view_of

PLUGIN, ATOMIC = "mine", "embedlab-index-add"
OURS = ("embedlab", ATOMIC)
FAILED = ("wrong", "crashed", "timeout")
_AXES = {
    "suite": ("embedding", "embedding_bag", "gradient_penalty"),
    "phase": ("forward", "backward"),
    "dtype": ("float32", "bfloat16"),
    "workload": ("narrow", "wide", "long"),
}
_SHAPES = {"narrow": {"dim": 8}, "wide": {"dim": 512}, "long": {"dim": 8, "lookups": 10**5}}


@dataclass
class Generated:
    folder: Path
    whole: list
    filters: Filters

    @property
    def view(self):
        return view_of(self.folder, self.filters)

    def only(self, impl):
        """The view with the other implementations hidden."""
        return view_of(self.folder, Filters({**self.filters.chosen, "impl": [impl]}, self.filters.text))

    @property
    def cases(self):
        """The rows of each case that the filters keep, by implementation."""
        found = {}
        for entry in self.whole:
            chosen = all(entry[name] in values for name, values in self.filters.chosen.items())
            if chosen and self.filters.text in entry["case"]:
                found.setdefault(entry["case"], {})[entry["impl"]] = entry
        return found

    @property
    def ruled_out(self):
        return {(entry["suite"], entry["impl"]) for entry in self.whole if entry["status"] in FAILED}

    def can_win(self, entry):
        return entry["status"] == "ok" and (entry["suite"], entry["impl"]) not in self.ruled_out

    def duels(self, impl):
        """By case: `impl`'s speed over its fastest rival's, and whether it won (1), tied (0) or lost (-1)."""
        found, friends = {}, OURS if impl in OURS else (impl,)
        for case, entries in self.cases.items():
            own = entries[impl]
            rivals = [entry for name, entry in entries.items() if name not in friends and self.can_win(entry)]
            if own["status"] == "ok":
                rival = min(rivals, key=time_of)
                found[case] = time_of(rival) / time_of(own), beats(own, rival) - beats(rival, own)
        return found

    def mean_time(self, race, impl):
        """Over the kept cases of a race, named as the pages name it."""
        entries = (entries[impl] for entries in self.cases.values())
        return geometric_mean(time_of(e) for e in entries if f"{e['suite']} {e['phase']}" == race)


def time_of(entry):
    return entry["time_median_s"]


def beats(first, second):
    """Each was timed in one process, whose bias has a standard deviation of 5%."""
    widths = [math.log(entry["time_high_s"] / entry["time_low_s"]) / 2 for entry in (first, second)]
    return math.log(time_of(second) / time_of(first)) > math.hypot(*widths, 1.96 * 0.05, 1.96 * 0.05)


def generate(folder, seed):
    """Wins, losses, near ties and wide intervals. The plug-in is quick, and fails one case of an op."""
    chance, rows = random.Random(seed), []
    for values in itertools.product(*_AXES.values()):
        case = dict(zip(_AXES, values, strict=True))
        case |= _SHAPES[case["workload"]]
        if case["suite"] == "embedding_bag":
            case |= {"mode": chance.choice(["sum", "sum", "max"]), "bags": 64}
        spread = chance.choice([0.03, 0.7])
        for impl, usual in {"torch": 1.2, "fbgemm": 1.2, "embedlab": 1, ATOMIC: 0.9, PLUGIN: 0.8}.items():
            ms, width = (
                usual ** (spread / 0.7) * math.exp(chance.gauss(0, spread)),
                chance.choice([1.005, 1.2]),
            )
            ends = {"time_low_s": ms / 1e3 / width, "time_high_s": ms / 1e3 * width}
            # An atomic sum may repeat by luck.
            same = impl != ATOMIC or seed % 2 == 0
            rows.append(
                row(impl, ms, **case, **ends, peak_bytes=chance.randrange(1, 10**7), deterministic=same)
            )
    broken = chance.choice([e for e in rows if e["impl"] == PLUGIN and e["suite"] != "gradient_penalty"])
    broken.update(status=chance.choice(FAILED), reason="planted")
    write(folder, "run", rows)
    chosen = {name: [chance.choice(_AXES[name])] for name in ("phase", "dtype") if chance.random() < 0.4}
    return Generated(folder, rows, Filters(chosen, chance.choice(["", "", "wide", "embedding"])))
