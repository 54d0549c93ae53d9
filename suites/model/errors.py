"""The errors that cross layers. Commands show a UsageError as a line of text, with exit code 2."""

import re


class UsageError(Exception):
    """The command cannot run. The message says why and, where there is one, names the fix."""


class ComparisonError(UsageError):
    """The comparison could not be made."""


class Unsupported(Exception):
    """Raised by an implementation that cannot do a case. NotImplementedError means the same."""


class Skipped(Exception):
    """Raised by an implementation or a suite that cannot run on this machine."""


class Failed(Exception):
    """A worker's request did not succeed. `impl` is the implementation to blame, if one was running."""

    def __init__(self, status: str, reason: str, impl: str | None = None, fatal: bool = False) -> None:
        super().__init__(status, reason, impl, fatal)
        self.status, self.reason, self.impl = status, reason, impl
        self.fatal = fatal  # the worker must be replaced
        self.output = ""  # its traceback, or the last lines that the worker printed


def with_advice(cause: object, device: str) -> str:
    """Why a device cannot be used, and for a GPU the way round."""
    return str(cause) if device == "cpu" else f"{str(cause).rstrip('.')}. Use --device cpu to run on the CPU."


def cause_in(output: str) -> str:
    """The line of a dead process's output that says why. torch follows a CUDA error with boilerplate."""
    lines = [line.strip() for line in output.strip().splitlines()]
    raised = [line for line in lines if re.search(r"([Ee]rror|Exception|what\(\)): ", line)]
    return (raised or lines or [""])[-1][:500]
