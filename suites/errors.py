"""Errors that commands show as a line of text."""

import re


class UsageError(Exception):
    """The command cannot run. The message says why and, where there is one, names the fix."""


def cause_in(output: str) -> str:
    """The line of a dead process's output that says why. torch follows a CUDA error with boilerplate."""
    lines = [line.strip() for line in output.strip().splitlines()]
    raised = [line for line in lines if re.search(r"([Ee]rror|Exception|what\(\)): ", line)]
    return (raised or lines or [""])[-1][:500]
