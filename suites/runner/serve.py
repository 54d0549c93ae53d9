"""A worker's main loop. Its arguments are two file descriptors: a socket and the pulse."""

import mmap
import os
import signal
import struct
import sys
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path

PULSE = struct.Struct("qq")  # a counter, and the place of the running implementation or -1


def serve(connection: Connection, shared: mmap.mmap) -> None:
    from suites.measure.bench import Bench

    beats = count(1)

    def pulse(place: int | None) -> None:
        # Shared memory, since a message would wake the parent in the middle of a sample.
        PULSE.pack_into(shared, 0, next(beats), -1 if place is None else place)

    bench = Bench(connection.recv(), pulse)
    connection.send(None)
    while True:
        method, arguments = connection.recv()
        answer = getattr(bench, method)(*arguments)
        bench.tidy()
        connection.send(answer)


def main() -> None:
    with suppress(OSError):  # when memory runs out, the kernel should end this process and no other
        Path("/proc/self/oom_score_adj").write_text("1000")
    # A scheduler signals every process of a job. Dying before the runner hears would be recorded as a crash.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    socket, pulse = map(int, sys.argv[1:])
    os.set_inheritable(socket, False)
    with suppress(EOFError):
        serve(Connection(socket), mmap.mmap(pulse, PULSE.size))


if __name__ == "__main__":
    main()
