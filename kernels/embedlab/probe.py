"""Sweeps CPU memory with torch's threads and the kernels' own loads and stores, to measure bandwidth."""

import ctypes
import functools

from torch import Tensor

from embedlab import _native

_PAGE = 4096  # the unit that csrc/cpu/exports.cpp counts in


def read(tensor: Tensor) -> None:
    """Read every byte of a contiguous CPU tensor, but for a last partial page."""
    _sweep(tensor, "embedlab_probe_read")


def write(tensor: Tensor, streaming: bool) -> None:
    """Zero the same bytes, through the cache or past it."""
    _sweep(tensor, "embedlab_probe_stream" if streaming else "embedlab_probe_write")


@functools.cache
def _kernels() -> ctypes.CDLL:
    return _native.open_library(_native.locate("cpu"))


def _sweep(tensor: Tensor, symbol: str) -> None:
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.data_ptr() % 64:
        raise ValueError("tensor must be contiguous, on the CPU and aligned to 64 bytes")
    pages = (ctypes.c_int64(n) for n in (0, tensor.nbytes // _PAGE, 1))
    _native.bindings().torch_parallel_for(*pages, _kernels()[symbol], ctypes.c_void_p(tensor.data_ptr()))
