"""One build covers two rare routes: NVIDIA's wheels with no system CUDA, and the oldest GPU."""

import ctypes
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from embedlab import _native, toolchain
from embedlab.build import cache, cuda, nvcc_wheels

pytestmark = pytest.mark.skipif(
    not (nvcc_wheels.requirement() and nvcc_wheels.nvcc()), reason="needs the cuda extra"
)

HOST_TOOLS = ("c++", "g++", "gcc", "as", "ld", "sh", "mv", "rm", "ninja")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    only_host_tools = tmp_path_factory.mktemp("bin")
    for name in HOST_TOOLS:
        if program := shutil.which(name):
            (only_host_tools / name).symlink_to(program)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CUDA_HOME", "CUDA_PATH", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "CXX"):
            patch.delenv(name, raising=False)
        patch.setenv("PATH", str(only_host_tools))
        patch.setattr(toolchain, "_USUAL_CUDA_BIN", os.devnull)
        patch.setenv("TORCH_CUDA_ARCH_LIST", "7.5+PTX")
        patch.setattr(torch.cuda, "device_count", lambda: 0)
        library = cuda.library()
        # These put every header and archive in the log, and leave the PTX readable.
        return cache.build(
            replace(
                library,
                cxx_flags=[*library.cxx_flags, "-H"],
                nvcc_flags=[*library.nvcc_flags, "-Xcompiler=-H", "--no-compress"],
                link_flags=[*library.link_flags, "-Wl,--trace"],
            )
        )


def test_it_links_and_loads(built):
    library = _native.open_library(built)
    library.embedlab_cuda_backend.restype = ctypes.c_void_p
    assert library.embedlab_cuda_backend()


@pytest.mark.parametrize(
    "name",
    ["cuda_runtime_api.h", "cuda_bf16.h", "host_config.h", "device_radix_sort.cuh", "libcudart_static.a"],
)
def test_cuda_files_come_from_the_wheels_alone(built, name):
    home = nvcc_wheels.nvcc().resolve().parents[1]
    used = re.findall(rf"(/.*/{re.escape(name)})", built.with_suffix(".log").read_text())
    assert {Path(path).resolve().is_relative_to(home) for path in used} == {True}


def test_the_machine_code_is_for_7_5(built):
    log = built.with_suffix(".log").read_text()
    assert set(re.findall(r"Compiling entry function '_ZN8embedlab\w+' for '(\w+)'", log)) == {"sm_75"}


@pytest.mark.parametrize(
    ("dtype", "instructions"),
    [
        ("4Half", {"atom.add.noftz.f16", "atom.add.noftz.f16x2"}),
        ("8BFloat16", {"cas.b16", "cas.b32"}),  # 7.5 cannot add bfloat16, so it compares and swaps
    ],
)
def test_index_add_has_16_bit_atomics_singly_and_in_pairs(built, dtype, instructions):
    kernels = built.read_bytes().decode("latin-1").split(".entry ")
    ours = [code for code in kernels if re.match(rf"\w+atomic_sum_kernelINS_{dtype}", code)]
    found = {op for code in ours for op in re.findall(r"\batom\.[\w.]+", code)}
    assert {wanted for wanted in instructions if any(op.endswith(wanted) for op in found)} == instructions
