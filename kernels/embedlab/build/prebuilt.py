"""The libraries that came in a wheel, which kernels/setup.py fills, and whether they fit this machine."""

import json
from pathlib import Path

import torch

from embedlab.build import sources
from embedlab.build.cache import CSRC
from embedlab.build.toolchain import BuildError

FOLDER = CSRC.with_name("prebuilt")


def stamps() -> dict[str, str]:
    torch_build = f"{torch.__version__} ({torch.version.git_version[:7]})"
    return {"torch": torch_build, "source": sources.digest("", sources.read([CSRC]))}


def path(name: str) -> Path:
    """Raises BuildError, with the reason, unless the wheel has a library of this name that can run here."""
    built, here = json.loads((FOLDER / "manifest.json").read_text()), stamps()
    if built["source"] != here["source"]:
        raise BuildError(f"{CSRC} has changed since the wheel was built.")
    if name == "cpu":  # which does not use torch
        has = torch.cpu.get_capabilities()
        for file, needs in built["cpu"].items():
            if not (lacks := [feature for feature in needs if not has.get(feature)]):
                return FOLDER / file
        raise BuildError(f"The wheel's kernels need {', '.join(lacks)}, which this CPU lacks.")
    if built["torch"] != here["torch"]:
        raise BuildError(f"The wheel was built for torch {built['torch']}, and this is {here['torch']}.")
    if name == "cuda":
        for major, minor in map(torch.cuda.get_device_capability, range(torch.cuda.device_count())):
            # Machine code runs on later GPUs of its generation, and PTX on all later ones.
            fitting = {f"sm_{major}{earlier}" for earlier in range(minor + 1)} | {f"sm_{major}{minor}a"}
            fitting |= {f"compute_{earlier}" for earlier in range(10 * major + minor + 1)}
            if fitting.isdisjoint(built["cuda"]):
                raise BuildError(f"The wheel has no CUDA kernels for compute capability {major}.{minor}.")
    if not (library := FOLDER / f"{name}.so").exists():
        raise BuildError(f"The wheel was built without the {name} library.")
    return library
