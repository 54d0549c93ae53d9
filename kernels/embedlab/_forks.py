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


_torch = ctypes.CDLL(torch._C.__file__)  # its symbols include those of its OpenMP, if it has one
# For a process that imported embedlab only after its fork, too late for the cure below. With this our calls
# keep torch's loops on one thread, and the kernels start threads of their own.
LIMIT_OPENMP = None
if _is_forked_child():
    LIMIT_OPENMP = getattr(_torch, "omp_set_num_threads", None)
elif pause := getattr(_torch, "omp_pause_resource_all", None):
    os.register_at_fork(before=functools.partial(pause, _OMP_PAUSE_SOFT))
