"""Ctrl-C before a command has anything to tidy up."""

import os
import signal
from types import FrameType


def exit_on_interrupt() -> None:
    """Raises nothing: an import that is cut short may swallow a KeyboardInterrupt, or print it."""

    def leave(number: int, frame: FrameType | None) -> None:
        os.write(2, b"Interrupted.\n")
        os._exit(130)

    signal.signal(signal.SIGINT, leave)
