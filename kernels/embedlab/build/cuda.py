"""Describes the CUDA kernel library: its sources, flags and target architectures."""

import os
import re
import warnings

import torch

from embedlab.build import toolchain
from embedlab.build.cache import CSRC, Library
from embedlab.build.toolchain import BuildError

SOURCES = CSRC / "cuda"
_OLDEST = (7, 5)
_USE_THE_CPU = "Use the CPU (--device cpu)."


def library() -> Library:
    """The CUDA Backend, for the architectures in $TORCH_CUDA_ARCH_LIST or else those of the visible GPUs."""
    if torch.version.hip:
        raise BuildError(f"the GPU kernels need CUDA, and this torch is a ROCm build. {_USE_THE_CPU}")
    if torch.version.cuda is None:
        raise BuildError(f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch.")
    targets = _gencode_flags()
    if not toolchain.nvcc_matches_torch(nvcc := toolchain.nvcc()):
        warnings.warn(
            f"{nvcc} is not of the major version of torch's CUDA {torch.version.cuda}, "
            f"so the kernels may not build or start. {toolchain.how_to_get_nvcc()}",
            stacklevel=1,
        )
    home = toolchain.cuda_home()
    return Library(
        "cuda",
        "the CUDA kernels",
        [SOURCES / "backend.cu", SOURCES / "runtime.cu", SOURCES / "stream.cpp"],
        # The second flag spares c10's headers a generated file that some builds of torch do not install.
        cxx_flags=["-O2", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", "-isystem", str(home / "include")],
        nvcc_flags=[
            "-std=c++17",
            "-O3",
            "-DNDEBUG",
            "--fmad=false",  # a fused multiply-add happens only where the summation order asks for one
            "-lineinfo",  # source lines for compute-sanitizer and ncu; the instructions stay the same
            "-Xptxas=-v",  # registers and spills, for the build log
            "-Xcompiler=-fPIC,-fvisibility=hidden",
            *toolchain.nvcc_host_flags(),
            *targets,
        ],
        # A static runtime works whichever one torch loaded: they share the driver's contexts and streams.
        link_flags=[
            *(f"-L{home / folder}" for folder in ("lib64", "lib")),
            *("-lcudart_static", "-lc10_cuda", "-ldl", "-lrt", "-lpthread", "-Wl,--exclude-libs,ALL"),
        ],
        uses_torch=True,
    )


def _gencode_flags() -> list[str]:
    visible = [torch.cuda.get_device_capability(number) for number in range(torch.cuda.device_count())]
    if visible and max(visible) < _OLDEST:
        major, minor = max(visible)
        raise BuildError(
            f"the CUDA kernels need compute capability 7.5 or later, and this GPU has {major}.{minor}. "
            f"{_USE_THE_CPU}"
        )
    chosen = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    if chosen in ([], ["native"]):
        chosen = [f"{major}.{minor}" for major, minor in visible]
    if not chosen:
        raise BuildError(
            "no GPU is visible. To build the CUDA kernels without one, set TORCH_CUDA_ARCH_LIST=9.0."
        )

    flags = set()
    for name in chosen:
        parts = re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)?", name)
        if not parts:
            raise BuildError(
                f"TORCH_CUDA_ARCH_LIST holds {name!r}. List compute capabilities, like '8.0;9.0+PTX'."
            )
        if (int(parts[1]), int(parts[2])) < _OLDEST:
            continue
        number = "".join(parts.group(1, 2, 3))
        kinds = ("sm", "compute") if parts[4] else ("sm",)
        flags |= {f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds}
    if not flags:
        raise BuildError(
            f"the CUDA kernels need compute capability 7.5 or later, not {', '.join(chosen)}. "
            "Add one to TORCH_CUDA_ARCH_LIST, or unset it."
        )
    return sorted(flags)
