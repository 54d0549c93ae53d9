"""A trace, a plug-in, a study and profiling together, through the real command."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

from suites import profiling
from suites.results import findings

ROOT = Path(__file__).parents[2]
WRONG = """
import suites

@suites.implementation("off-by-one", "embedding")
def embedding(input, weight):
    return weight[input - 1]
"""


def test_own_data_and_code(tmp_path):
    (tmp_path / "ids.csv").write_text("User;Item\n" + "".join(f"{n // 5};{n * n % 97}\n" for n in range(200)))
    (tmp_path / "wrong.py").write_text(WRONG)
    flags = [
        *("--preset=smoke", "--device=cpu", "--profile", f"--out={tmp_path}"),
        *("--suite=embedding,gradient_penalty", "-k", "n200/forward/float32/int64", "-k", "step"),
        *(f"--trace={tmp_path / 'ids.csv'}", "--index-column=item", "--bag-column=0"),
        *("--plugin=examples/my_kernel.py", f"--plugin={tmp_path / 'wrong.py'}"),
    ]
    done = subprocess.run(
        [sys.executable, "-m", "suites.run", *flags], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    printed = " ".join((done.stdout + done.stderr).split())
    assert "200 lookups, 40 bags, 49 distinct rows" in printed

    rows = pd.read_parquet(next(tmp_path.glob("*.parquet"))).set_index(["suite", "impl"])
    mine = rows.loc["embedding", "my-indexing"]
    assert (mine["status"], mine["deterministic_process"]) == ("ok", True)
    assert mine["digest"] == rows.loc[("embedding", "torch"), "digest"]
    assert "aten::index" in set(profiling.read(tmp_path / mine["profile_path"]).kernels["name"])
    assert rows.loc[("embedding", "off-by-one"), "status"] == "wrong"
    finding = findings.finding("gradient_penalty", rows.reset_index())
    assert "With embedlab the step takes" in finding.answer and len(finding.figures) == 5
    assert all(
        text in printed for text in (finding.question, finding.answer, *map(" ".join, finding.figures))
    )
