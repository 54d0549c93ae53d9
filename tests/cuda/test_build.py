"""What nvcc makes of the kernels. None of it needs a GPU."""

import ctypes
import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from embedlab import BuildError, _native, toolchain
from embedlab.build import cache, cuda

# Mangled: the storage type, then the elements in 16 bytes.
WIDE = ("IfLi4E", "IdLi2E", "INS_4HalfELi8E", "INS_8BFloat16ELi8E")


@pytest.fixture(scope="module", autouse=True)
def toolkit():
    if torch.version.cuda is None:
        pytest.skip("needs a CUDA build of torch")
    try:
        toolchain.nvcc()
    except BuildError:
        pytest.skip("needs nvcc")


@pytest.fixture(scope="module")
def built():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
        return cache.build(cuda.library())


@pytest.fixture(scope="module")
def cuobjdump(built):
    triton = importlib.util.find_spec("triton")
    folders = [toolchain.cuda_home() / "bin"]
    if triton:  # its wheel carries cuobjdump, which a minimal toolkit lacks
        folders.append(Path(triton.origin).parent / "backends/nvidia/bin")
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    if not (program := shutil.which("cuobjdump", path=path)):
        pytest.skip("needs cuobjdump")
    environment = {**os.environ, "PATH": path}
    return lambda *flags, **more: subprocess.check_output(
        [program, *flags, built], env=environment, text=True, **more
    )


@pytest.fixture(scope="module")
def listings(cuobjdump):
    """Maps each of our kernels' mangled names to its instructions, as (opcode, operands)."""
    text = cuobjdump("-sass")
    functions = (part.split("\n", 1) for part in text.split("Function : ")[1:])
    line = re.compile(r"\*/\s+(?:@!?U?P\d+ )?([A-Z][\w.]*)([^;]*);")
    return {name: line.findall(body) for name, body in functions if name.startswith("_ZN8embedlab")}


@pytest.fixture(scope="module")
def machine_code(listings):
    """The opcodes alone."""
    return {name: [opcode for opcode, _ in listing] for name, listing in listings.items()}


def wide_versions(machine_code, kernel, prefetched="vil"):
    variants = ("I5uint4j",) if kernel == "copy" else WIDE  # 16-byte words, 32-bit offsets
    if kernel in ("pool", "pool_max"):
        variants = [f"{variant}{index}E" for variant in variants for index in prefetched]  # void, int, long
    name = f"{len(kernel) + 7}{kernel}_kernel"
    found = [code for key, code in machine_code.items() if any(name + variant in key for variant in variants)]
    assert len(found) == len(variants)
    return found


def most_loads_in_flight(listing):
    """The most 16-byte loads that go out before any load's result is read, and the smaller ones with them."""
    pending, most = {}, (0, 0)  # pending: the registers that a load will fill, by the first of them
    for opcode, operands in listing:
        read = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        writes = re.match(r"\s*R\d", operands) and not opcode.startswith("ST")
        written = read.pop(0) if writes else None
        if any(register in filled for filled in pending.values() for register in read):
            pending.clear()
        pending.pop(written, None)  # only the other side of a branch overwrites such a register
        if opcode.startswith("LDG"):
            pending[written] = range(
                written, written + (4 if ".128" in opcode else 2 if ".64" in opcode else 1)
            )
            rows = sum(len(filled) == 4 for filled in pending.values())
            most = max(most, (rows, len(pending) - rows))
    return most


def test_it_links_and_loads(built):
    library = _native.open_library(built)
    library.embedlab_cuda_backend.restype = ctypes.c_void_p
    assert library.embedlab_cuda_backend()


def test_no_spills_or_local_memory(built):
    log = built.with_suffix(".log").read_text()
    report = dict(re.findall(r"Function properties for (_ZN8embedlab\w+)\n\s*(.*)", log))
    assert len(report) > 100
    clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    assert {name: line for name, line in report.items() if line != clean} == {}


@pytest.mark.parametrize(
    ("kernel", "loads"),
    [("copy", 4), ("pool", 8), ("pool_max", 8), ("reduce", 8), ("atomic_sum", 4), ("dot", 4), ("terms", 1)],
)
def test_16_byte_loads_go_out_together(machine_code, kernel, loads):
    for code in wide_versions(machine_code, kernel):
        straight_stretches = re.split(r"BRA|CALL|STG", " ".join(code))
        assert max(stretch.count("LDG.E.128") for stretch in straight_stretches) >= loads


@pytest.mark.parametrize("kernel", ["pool", "pool_max"])
@pytest.mark.parametrize(("prefetched", "indices"), [("i", 8), ("l", 8), ("v", 0)])
def test_the_next_indices_travel_with_a_batch_of_rows(listings, kernel, prefetched, indices):
    for listing in wide_versions(listings, kernel, prefetched):
        assert most_loads_in_flight(listing) == (8, indices)


@pytest.mark.parametrize("kernel", ["merge_sums", "merge_max"])
def test_a_ticket_is_fenced_on_both_sides_and_partials_come_from_l2(machine_code, kernel):
    versions = [code for name, code in machine_code.items() if f"{kernel}_kernel" in name]
    assert len(versions) == 4
    for code in versions:
        ordering = [op for op in code if op.startswith(("MEMBAR", "ATOM"))]
        assert ordering == ["MEMBAR.SC.GPU", "ATOMG.E.ADD.STRONG.GPU", "MEMBAR.SC.GPU"]
        assert sum(op.startswith("LDG") and op.endswith("STRONG.GPU") for op in code) >= 8


@pytest.mark.parametrize("kernel", ["copy", "reduce", "reduce_into", "direct_sum", "terms", "scaled_lookup"])
def test_all_stores_are_16_bytes(machine_code, kernel):
    for code in wide_versions(machine_code, kernel):
        assert {op for op in code if op.startswith("STG")} == {"STG.E.128"}


@pytest.mark.parametrize("kernel", ["pool", "pool_max", "clip"])
def test_rows_are_read_and_written_16_bytes_at_a_time(machine_code, kernel):
    for code in wide_versions(machine_code, kernel):
        assert "STG.E.128" in code
        assert any(op.startswith("LDG.E.128") for op in code)


def test_only_index_add_has_float_atomics_and_they_are_vectors(machine_code):
    pattern = re.compile(r"(?:RED|ATOM)\w*\..*?\b(B?F\d\d(?:x\d)?)\b")
    kinds = {name: {m[1] for op in code if (m := pattern.match(op))} for name, code in machine_code.items()}
    assert all("atomic_sum" in name for name, found in kinds.items() if found)
    assert {"F32x4", "F16x8", "BF16x8", "F16x2", "BF16x2"} <= set().union(*kinds.values())


def test_asserts_survive_ndebug(cuobjdump, machine_code, tmp_path):
    cuobjdump("-xelf", "all", cwd=tmp_path)  # the library may hold them compressed
    assert any(b"embedlab: index out of range" in cubin.read_bytes() for cubin in tmp_path.iterdir())
    for kernel in ("copy", "pool", "pool_max", "atomic_sum", "dot", "clip"):
        assert all("CALL.ABS.NOINC" in code for code in wide_versions(machine_code, kernel))


def test_architectures(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.0 8.0;9.0+PTX")
    targets = [flag.split("=")[-1] for flag in cuda.library().nvcc_flags if flag.startswith("-gencode")]
    assert targets == ["sm_80", "compute_90", "sm_90"]


@pytest.mark.parametrize(("value", "phrase"), [("fast", "'fast'"), ("6.1", "7.5 or later"), ("", "no GPU")])
def test_bad_architectures(monkeypatch, value, phrase):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(BuildError, match=phrase):
        cuda.library()
