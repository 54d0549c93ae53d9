"""Does following a diagnosis in a plain script give the speed-up that it reported, within 15%?

python -m benchmarks.advice examples/{train_ratings,recommender,graph_network,distilgpt2}.py
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

from suites.results import diagnoses, words

TOLERANCE = 0.15
_LOOP = """
model, optimizer = build()
while True:
    step(model, optimizer)
"""
# After five steps, it times five more or three seconds of them, whichever takes longer.
_CLOCK = """
import os, time, torch
from torch.optim.optimizer import register_optimizer_step_post_hook
ends = []
def tick(*_):
    ends.append(time.perf_counter())
    if len(ends) >= 10 and ends[-1] - ends[4] > 3:
        print((ends[-1] - ends[4]) / (len(ends) - 5), flush=True)
        os._exit(0)
register_optimizer_step_post_hook(tick)
"""
_ENDLESS = "--epochs=1000"


def plain_step_s(source: str, advice: str, folder: Path) -> float:
    """In a process of its own, which has none of the suite's code."""

    def paste(line: re.Match[str]) -> str:
        return f"{line[0]}\n{textwrap.indent(advice.replace('import torch', ''), line[1])}"

    (plain := folder / "plain.py").write_text(_CLOCK + re.sub(r"(?m)^( *).*optimizer = .*", paste, source))
    printed = subprocess.check_output(
        [sys.executable, plain, _ENDLESS], stderr=subprocess.DEVNULL, cwd=folder
    )
    return float(printed.split()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="+", type=Path)
    parser.add_argument("--pairs", type=int, default=12, help="of plain processes (default: %(default)s)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep each diagnosis in DIR/diagnoses")
    asked, missed = parser.parse_args(), False
    print(
        "| Model | Step | Lookups | Advice | Reported | In plain scripts | Diagnosis took |\n|" + "---|" * 7
    )
    for script in asked.scripts:
        source = script.read_text()
        is_script = "def build(" not in source
        with tempfile.TemporaryDirectory() as name:
            folder, started = Path(name), perf_counter()
            asking = ["diagnose", f"--out={folder}", "--", sys.executable, str(script)]
            asking = asking if is_script else ["run", f"--model={script}", f"--out={folder}"]
            subprocess.run(
                [Path(sys.executable).with_name("embedlab"), *asking], check=True, capture_output=True
            )
            took, report = perf_counter() - started, diagnoses.read(*diagnoses.list_diagnoses(folder))
            if asked.out:
                shutil.copytree(folder / "diagnoses", asked.out / "diagnoses", dirs_exist_ok=True)
            source += "" if is_script else _LOOP
            gains = [
                plain_step_s(source, "", folder) / plain_step_s(source, report.code, folder)
                for _ in range(asked.pairs if report.advised else 0)
            ] or [1.0]
        missed |= abs(geometric_mean(gains) / report.best_speedup - 1) > TOLERANCE
        advised = report.advised
        cells = (
            script.name,
            words.seconds(report.outcomes[0].time_s or 0),
            f"{report.lookup_share:.0%}",
            advised.remedy if advised else "none",
            f"{advised.speedup:.2f}x ({advised.speedup_low:.2f} to {advised.speedup_high:.2f})"
            if advised
            else "",
            f"{geometric_mean(gains):.2f}x ({min(gains):.2f} to {max(gains):.2f})" if advised else "",
            f"{took:.0f} s",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
