"""Runs compilers side by side through ninja, and keeps what each one says apart."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from embedlab.build import toolchain


def run(work: Path, commands: Mapping[str, Sequence[str]]) -> str:
    """Runs each command in `work`, until one fails. Returns ninja's own output.

    The command for NAME leaves its messages in NAME.log. NAME itself appears only once it is whole.
    """
    lines = ["rule run", "  command = $line -o $out.part >$out.log 2>&1 && mv $out.part $out"]
    for name, command in commands.items():
        lines += [f"build {name}: run", f"  line = {shlex.join(command).replace('$', '$$')}"]
    (work / "build.ninja").write_text("\n".join(lines) + "\n")
    jobs = ["-j", os.environ["MAX_JOBS"]] if os.environ.get("MAX_JOBS", "").isdigit() else []
    done = subprocess.run(
        [toolchain.ninja(), *jobs], cwd=work, capture_output=True, text=True, errors="replace"
    )
    return done.stdout + done.stderr
