"""Keeps a forked child from hanging in OpenMP.

A child inherits its parent's record of OpenMP's idle threads but not the threads, and would wait for them for
ever. So the parent lets them go before each fork, and both processes start new ones when they need them.
"""

import ctypes
import functools
import os
from pathlib import Path

import torch

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_OMP_PAUSE_SOFT = 1


def _is_forked_child() -> bool:
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


# Imported only after a fork, we came too late. The kernels then start threads of their own.
OPENMP_WORKS = not _is_forked_child()

_pause = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)  # None without OpenMP
if _pause and OPENMP_WORKS:
    os.register_at_fork(before=functools.partial(_pause, _OMP_PAUSE_SOFT))
