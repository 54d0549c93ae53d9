"""The CPU kernels give the same bits with AVX2, with AVX-512 and on Arm."""

import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from embedlab import toolchain
from embedlab.build import cache, libraries

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="compares with the x86 intrinsics")
FLAGS = [*cache.CXX_FLAGS, "-O2", "-Wno-psabi", f"-I{cache.CSRC}"]
ARM_COMPILER, ARM_EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
needs_arm = pytest.mark.skipif(
    not (shutil.which(ARM_COMPILER) and shutil.which(ARM_EMULATOR)),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)


def digest(folder, compiler, emulator=()):
    program = folder / "digest"
    subprocess.run(
        [*compiler, *FLAGS, Path(__file__).with_name("simd_digest.cpp"), "-o", program], check=True
    )
    return subprocess.check_output([*emulator, program], text=True).split()


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    digests = digest(tmp_path_factory.mktemp("native"), [*toolchain.cxx(), "-march=native"])
    assert len(set(digests)) == 4
    return digests


@pytest.mark.parametrize("flags", [["-march=native", "-DEMBEDLAB_PORTABLE"], ["-march=x86-64"]], ids=str)
def test_portable_twins_have_the_same_bits(tmp_path, native, flags):
    assert digest(tmp_path, [*toolchain.cxx(), *flags]) == native


@needs_arm
def test_arm_has_the_same_bits(slow_builds, tmp_path, native):
    assert digest(tmp_path, [ARM_COMPILER, "-static"], [ARM_EMULATOR]) == native


def kernel_digests(folder, compiler, kernels, emulator=()):
    """The program's lines, each a call and the hash of its results. `kernels` are sources or a library."""
    flags = [*FLAGS, *(flag for flag in libraries.cpu().cxx_flags if "native" not in flag)]

    def compiled(source):
        if source.suffix != ".cpp":
            return source
        subprocess.run(
            [*compiler, *flags, "-c", source, "-o", made := folder / f"{source.stem}.o"], check=True
        )
        return made

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compiled, [Path(__file__).with_name("kernel_digests.cpp"), *kernels]))
    subprocess.run([*compiler, *objects, "-o", folder / "program"], check=True)
    return lambda: subprocess.check_output([*emulator, folder / "program"], text=True).splitlines()


@pytest.fixture(scope="module")
def native_kernels(slow_builds, tmp_path_factory):
    library = cache.build(libraries.cpu())
    lines = kernel_digests(tmp_path_factory.mktemp("kernels"), toolchain.cxx(), [library])()
    assert len({line.split()[-1] for line in lines}) > 1000
    return lines


@needs_arm
def test_every_kernel_has_the_same_bits_on_arm(tmp_path, native_kernels):
    sources = libraries.cpu().sources
    assert kernel_digests(tmp_path, [ARM_COMPILER, "-static"], sources, [ARM_EMULATOR])() == native_kernels


def test_every_kernel_builds_for_the_other_vector_width(tmp_path, native_kernels):
    """AVX2 on a machine with AVX-512, where it also runs; and AVX-512 on one without."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    compiler = [*toolchain.cxx(), "-march=haswell" if wide else "-march=skylake-avx512"]
    run = kernel_digests(tmp_path, compiler, libraries.cpu().sources)
    if wide:
        assert run() == native_kernels
