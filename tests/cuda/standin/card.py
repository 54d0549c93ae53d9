"""One GPU, as one process sees it. A file for each context tells the other processes what it holds."""

import os
from contextlib import suppress

import psutil

from tests.cuda.standin import machine, shared_folder

CYCLES_PER_S = 1.5e9
_BOILERPLATE = (
    "\nSearch for `cudaErrorUnknown' in the CUDA runtime's documentation for more information.\n"
    "CUDA kernel errors might be asynchronously reported at some other API call.\n"
    "For debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
    "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n"
)


def cuda_error(cause):
    return RuntimeError(f"CUDA error: {cause}{_BOILERPLATE}")


def contexts(number):
    """The bytes that each living process has reserved on a GPU, by process id."""
    found = {}
    for file in shared_folder().glob(f"gpu{number}-*"):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(file.name.partition("-")[2]))
            if process.status() != psutil.STATUS_ZOMBIE:
                found[process.pid] = int(file.read_text() or 0)
    return found


class Card:
    def __init__(self, number):
        self.number, self.machine = number, machine()
        self.clock = 0.0
        self.held = self.peak = self.reserved = 0
        self.opened = self.broken = False

    def use(self):
        if not self.opened:
            if self.machine.start_error:
                raise cuda_error(self.machine.start_error)
            if self.machine.exclusive and contexts(self.number):
                raise cuda_error("CUDA-capable device(s) is/are busy or unavailable")
            self.opened = True
            self.reserve(0)
        if self.broken:
            raise cuda_error("device-side assert triggered")

    def free_bytes(self):
        return self.machine.memory_bytes - sum(contexts(self.number).values())

    def allocate(self, size):
        """False if it does not fit. As in torch, freed memory stays reserved."""
        if self.held + size > self.reserved:
            if self.held + size - self.reserved > self.free_bytes():
                return False
            self.reserve(self.held + size)
        self.held += size
        self.peak = max(self.peak, self.held)
        return True

    def free(self, size):
        self.held -= size

    def reserve(self, size):
        self.reserved = size
        (shared_folder() / f"gpu{self.number}-{os.getpid()}").write_text(str(size))
