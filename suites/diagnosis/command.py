"""The command line of a training script, read without running any of it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suites.model.errors import UsageError

EXAMPLE = "embedlab diagnose -- python train.py ARGS"
ONE_RANK = f"Diagnose one rank, started by plain Python: {EXAMPLE}"

_LAUNCHERS = {
    *("torchrun", "accelerate", "deepspeed", "horovodrun", "mpirun", "mpiexec", "srun", "fabric"),
    *("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch"),
    "deepspeed.launcher.runner",
}
_HARMLESS = ("-u", "-B")  # options of Python that change no result


@dataclass(frozen=True)
class Command:
    python: str
    target: str  # a file or a module
    arguments: tuple[str, ...]
    is_module: bool

    @property
    def name(self) -> str:
        return shlex.join([self.target, *self.arguments])

    @property
    def is_our_python(self) -> bool:
        """A virtual environment is told by its folder, as its interpreter is only a link."""
        own, given = Path(sys.executable), Path(self.python)
        return own.parent.samefile(given.parent) and own.samefile(given)


def parse(words: Sequence[str]) -> Command:
    if not words:
        raise UsageError(f"name the command that trains your model: {EXAMPLE}")
    program, *rest = words
    while rest and rest[0] in _HARMLESS:
        del rest[0]
    if rest and rest[0].startswith("-m"):
        is_module, rest = True, [rest[0][2:], *rest[1:]] if rest[0][2:] else rest[1:]
    else:
        is_module = False
    if launcher := next((n for n in (Path(program).name, *rest[: int(is_module)]) if n in _LAUNCHERS), None):
        raise UsageError(f"{launcher} starts several ranks. {ONE_RANK}")
    if re.match(r"\w+=", program):
        raise UsageError(f"put {program} before `embedlab`, and the script will get it")
    if not re.fullmatch(r"python[\d.]*", Path(program).name):
        raise UsageError(f"the command must start with python, not {program}: {EXAMPLE}")
    if not (python := shutil.which(program)):
        raise UsageError(f"{program}: no such program")
    if not rest or rest[0].startswith("-"):
        raise UsageError(f"{program} must be followed by a script, or by -m and a module: {EXAMPLE}")
    if not is_module and not Path(rest[0]).exists():
        raise UsageError(f"{rest[0]}: no such file")
    if int(os.environ.get("WORLD_SIZE") or 1) > 1:
        raise UsageError(f"WORLD_SIZE says that this is one of several ranks. {ONE_RANK}")
    command = Command(str(Path(python).absolute()), rest[0], tuple(rest[1:]), is_module)
    probe = [python, "-P", "-c", "import suites.diagnosis.command"]
    if not command.is_our_python and subprocess.run(probe, capture_output=True).returncode:
        raise UsageError(
            f"{python} has no embedlab. Install it there, or start the script with {sys.executable}"
        )
    return command
