"""Where the build can import torch, as with `--no-build-isolation`, the wheel gets libraries built for it.

They are built as at first use, through the cache. embedlab/build/prebuilt.py chooses among them.
"""

import json
import os
import platform
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

# Each of the compiler's flags, and the feature of torch.cpu.get_capabilities() that it needs.
AVX2 = {"-mavx2": "avx2", "-mfma": "fma3", "-mf16c": "f16c"}
AVX512 = AVX2 | {f"-mavx512{part}": f"avx512_{part}" for part in ("f", "bw", "dq", "vl")}
CPUS = {"cpu-avx512.so": AVX512, "cpu-avx2.so": AVX2} if platform.machine() == "x86_64" else {"cpu.so": {}}
GPUS = "7.5;8.0;9.0+PTX"  # unless TORCH_CUDA_ARCH_LIST is set, or a GPU is visible


def fill(folder: Path) -> None:
    sys.path.insert(0, str(Path(__file__).parent))
    import torch

    from embedlab.build import cache, cuda, libraries, prebuilt, toolchain

    wanted = {file: libraries.cpu(list(flags)) for file, flags in CPUS.items()}
    wanted |= {"bindings.so": libraries.bindings(), "shortcut.so": libraries.shortcut()}
    if not torch.cuda.device_count():
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", GPUS)
    gpus = []
    try:
        has_nvcc = toolchain.nvcc_matches_torch(toolchain.nvcc())
    except toolchain.BuildError:
        has_nvcc = False
    if has_nvcc:
        wanted["cuda.so"] = cuda.library()
        gpus = [flag.partition(",code=")[2] for flag in wanted["cuda.so"].nvcc_flags if ",code=" in flag]
    else:
        print(f"embedlab: the wheel gets no CUDA kernels. {toolchain.how_to_get_nvcc()}", file=sys.stderr)

    folder.mkdir()
    for file, library in wanted.items():
        try:
            shutil.copy(cache.build(library), folder / file)
        except toolchain.BuildError as error:
            if file != "shortcut.so":
                raise
            print(f"embedlab: the wheel gets no shortcut, because {error}", file=sys.stderr)
    cpus = {file: list(flags.values()) for file, flags in CPUS.items()}  # the fastest first
    (folder / "manifest.json").write_text(json.dumps({**prebuilt.stamps(), "cpu": cpus, "cuda": gpus}))


class WithLibraries(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "embedlab")
        shutil.rmtree(package, ignore_errors=True)  # an earlier build's libraries must not stay
        super().run()
        if self.distribution.has_ext_modules() and not self.editable_mode:
            fill(package / "prebuilt")


class ForThisTorch(Distribution):
    def has_ext_modules(self) -> bool:
        return find_spec("torch") is not None


setup(cmdclass={"build_py": WithLibraries}, distclass=ForThisTorch)
