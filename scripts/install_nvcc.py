"""The last step of scripts/setup: installs the cuda extra at the release that the installed torch pins."""

import subprocess
import sys

import torch

from embedlab.build import nvcc_wheels, toolchain


def is_needed() -> bool:
    """Whether torch sees an NVIDIA GPU, and has no nvcc of its major version."""
    if torch.version.cuda is None or not torch.cuda.is_available():
        return False
    try:
        return not toolchain.nvcc_matches_torch(toolchain.nvcc())
    except toolchain.BuildError:
        return True


def main(only_if_needed: bool) -> str | None:
    """What went wrong, if anything did."""
    if only_if_needed and not is_needed():
        return None
    wheels = nvcc_wheels.requirement()
    if not wheels:
        return f"No wheel has an nvcc for torch {torch.__version__}. {toolchain.how_to_get_nvcc()}"
    print(f"Installing nvcc: {wheels}", file=sys.stderr)
    if subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", wheels], stdout=2).returncode:
        return f"pip could not install nvcc; its message is above. {toolchain.how_to_get_nvcc()}"
    return None


if __name__ == "__main__":
    sys.exit(main("--if-needed" in sys.argv))
