"""NVIDIA's nvcc wheels, the `cuda` extra: which release suits the installed torch, and where it lies."""

import re
from importlib import metadata
from pathlib import Path

import torch

PACKAGE = "cuda-toolkit[nvcc,cccl,cudart]"
_FIRST_WITH_NVCC = 13  # earlier releases hold only ptxas


def requirement() -> str | None:
    """What to ask pip for, or None if no wheel has an nvcc for this torch."""
    if torch.version.cuda is None or int(torch.version.cuda.partition(".")[0]) < _FIRST_WITH_NVCC:
        return None
    # torch's own CUDA libraries come from the same package, so any other release would replace them.
    for need in metadata.requires("torch") or ():
        if pin := re.match(r"cuda[-_]toolkit\b[^;=]*==\s*([\d.*]+)", need):
            return f"{PACKAGE}=={pin[1]}"
    return f"{PACKAGE}=={torch.version.cuda}.*"


def nvcc() -> Path | None:
    try:
        metadata.distribution("nvidia-cuda-cccl")  # other packages install nvcc without CUB
        files = metadata.files("nvidia-cuda-nvcc") or []
    except metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()) for file in files if file.parts[-2:] == ("bin", "nvcc")), None)
