"""Pinning to CPU cores, where the system has it."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def pin(cores: set[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)


@contextmanager
def one_core(wanted: bool) -> Iterator[set[int]]:
    """A core for both sides to share. The caller joins them, so that it never idles between turns."""
    allowed = allowed_cores()
    chosen = {random.choice(sorted(allowed))} if wanted and allowed else allowed
    pin(chosen)
    try:
        yield chosen
    finally:
        pin(allowed)
