"""The CPU code builds for AVX-512 and Arm, and the portable twins of its intrinsics give the same bits."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from embedlab import _build, _native, toolchain

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="compares with the x86 intrinsics")
FLAGS = [*_build.CXX_FLAGS, "-O2", "-Wno-psabi", f"-I{_build.CSRC}"]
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
def test_arm_has_the_same_bits(tmp_path, native):
    assert digest(tmp_path, [ARM_COMPILER, "-static"], [ARM_EMULATOR]) == native


@pytest.mark.parametrize("target", ["avx512", pytest.param("arm", marks=needs_arm)])
def test_every_kernel_passes_the_compiler(target):
    compiler = [ARM_COMPILER] if target == "arm" else [*toolchain.cxx(), "-march=skylake-avx512"]
    done = subprocess.run(
        [*compiler, *FLAGS, "-fsyntax-only", *_native.cpu_library().sources], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
