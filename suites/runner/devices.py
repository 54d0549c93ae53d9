"""Reading --device."""

import os
import re
import warnings

from suites.errors import UsageError


def resolve(text: str) -> list[str]:
    """The devices named, as "cpu" or "cuda:N". A GPU that is not there is an error, never a CPU run."""
    names = [name.strip().lower() for name in text.split(",")]
    if names == ["cpu"]:
        return names
    if names != ["auto"] and not all(re.fullmatch(r"cuda(:(\d+|all))?", name) for name in names):
        raise UsageError(
            f"--device: expected auto, cpu, cuda, cuda:N, cuda:N,cuda:M or cuda:all, not {text!r}"
        )
    count, why_none = _gpus()
    if names == ["auto"]:
        return ["cuda:0" if count else "cpu"]
    if not count:
        raise UsageError(f"--device {text}: no GPU, because {why_none}. Use --device cpu to run on the CPU.")
    numbers: list[int] = []
    for name in names:
        numbers += range(count) if name == "cuda:all" else [int(name.partition(":")[2] or 0)]
    if max(numbers) >= count:
        raise UsageError(f"--device: there is no cuda:{max(numbers)}; the last GPU is cuda:{count - 1}")
    return [f"cuda:{number}" for number in dict.fromkeys(numbers)]


def _gpus() -> tuple[int, str]:
    """How many GPUs torch can use, or why none."""
    import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return torch.cuda.device_count(), ""
    if torch.version.cuda is None:
        return 0, f"torch {torch.__version__} was built without CUDA"
    if caught:
        return 0, " ".join(str(caught[0].message).split()).partition(". ")[0]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return 0, f"torch finds none among CUDA_VISIBLE_DEVICES={visible!r}"
    return 0, "torch finds no NVIDIA driver or device (see nvidia-smi)"
