"""The last step of scripts/setup: installs the cuda extra at the release that the installed torch pins."""

import subprocess
import sys

import torch

from embedlab import _nvcc_wheels, toolchain


def main(only_if_needed: bool) -> str | None:
    """What went wrong, if anything did."""
    if only_if_needed and not toolchain.needs_nvcc_wheels():
        return None
    wheels = _nvcc_wheels.requirement()
    if not wheels:
        return f"No wheel has an nvcc for torch {torch.__version__}. {toolchain.how_to_get_nvcc()}"
    print(f"Installing nvcc: {wheels}", file=sys.stderr)
    if subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", wheels], stdout=2).returncode:
        return f"pip could not install nvcc; its message is above. {toolchain.how_to_get_nvcc()}"
    return None


if __name__ == "__main__":
    sys.exit(main("--if-needed" in sys.argv))
