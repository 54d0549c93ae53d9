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


def _stat(process: int | str) -> tuple[int, int]:
    """Its flags and the address of its stack: fields 9 and 28 in proc(5)."""
    fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
    return int(fields[6]), int(fields[25])


def _may_have_inherited_openmp() -> bool:
    """Whether this process is a fork, unless its parent is known never to have used OpenMP."""
    if os.environ.get("EMBEDLAB_UNTHREADED_PARENT") == str(os.getppid()):  # as the suite's fork server says
        return False
    forked = False
    try:
        flags, stack = _stat("self")
        if forked := bool(flags & _FORKED_WITHOUT_EXEC):
            parent = os.getppid()  # with another stack, it has only adopted this process
            return _stat(parent)[1] != stack or b"libgomp" in Path(f"/proc/{parent}/maps").read_bytes()
    except OSError:
        pass
    return forked


_torch = ctypes.CDLL(torch._C.__file__)  # its symbols include those of its OpenMP, if it has one
# For a process that imported embedlab only after its fork, too late for the cure below. With this our calls
# keep torch's loops on one thread, and the kernels start threads of their own.
LIMIT_OPENMP = None
if _may_have_inherited_openmp():
    LIMIT_OPENMP = getattr(_torch, "omp_set_num_threads", None)
elif pause := getattr(_torch, "omp_pause_resource_all", None):
    os.register_at_fork(before=functools.partial(pause, _OMP_PAUSE_SOFT))
