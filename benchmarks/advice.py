"""Does following a diagnosis in a plain script give the speed-up that it reported, within 15%?

python -m benchmarks.advice examples/recommender.py examples/graph_network.py examples/distilgpt2.py
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from suites.results import diagnoses, words

TOLERANCE = 0.15
_PLAIN = """
model, optimizer = build()
{advice}
import statistics, time
seconds = []
while len(seconds) < 10 or sum(seconds) < 3:
    started = time.perf_counter()
    step(model, optimizer)
    seconds.append(time.perf_counter() - started)
print(statistics.median(seconds[3:]))
"""


def plain_step_s(script: Path, advice: str, folder: Path) -> float:
    """In a process of its own, which has none of the suite's code."""
    (plain := folder / "plain.py").write_text(script.read_text() + _PLAIN.format(advice=advice))
    return float(subprocess.check_output([sys.executable, plain], stderr=subprocess.DEVNULL).split()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="+", type=Path)
    parser.add_argument("--pairs", type=int, default=5, help="of plain processes (default: %(default)s)")
    asked, missed = parser.parse_args(), False
    print(
        "| Model | Step | Lookups | Advice | Reported | In plain scripts | Diagnosis took |\n|" + "---|" * 7
    )
    for script in asked.scripts:
        with tempfile.TemporaryDirectory() as name:
            folder, started = Path(name), perf_counter()
            command = [sys.executable, "-m", "suites.run", f"--model={script}", f"--out={folder}"]
            subprocess.run(command, check=True, capture_output=True)
            took, report = perf_counter() - started, diagnoses.read(*diagnoses.list_diagnoses(folder))
            gains = [
                plain_step_s(script, "", folder) / plain_step_s(script, report.code, folder)
                for _ in range(asked.pairs)
            ]
        missed |= abs(median(gains) / report.best_speedup - 1) > TOLERANCE
        cells = (
            script.name,
            words.seconds(report.outcomes[0].time_s or 0),
            f"{report.lookup_share:.0%}",
            report.advised.remedy if report.advised else "none",
            f"{report.best_speedup:.2f}x",
            f"{median(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f})",
            f"{took:.0f} s",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
