"""Argument types that the commands share."""

import math
from argparse import ArgumentTypeError


def positive_int(text: str) -> int:
    try:
        if 0 < (value := int(text)) < 2**63:
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a whole number above 0, not {text!r}")


def positive_float(text: str) -> float:
    value = non_negative_float(text)
    if not value:
        raise ArgumentTypeError("expected a number above 0")
    return value


def non_negative_float(text: str) -> float:
    try:
        if 0 <= (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number that is not negative, not {text!r}")


def names(text: str) -> list[str]:
    if found := [name.strip() for name in text.split(",") if name.strip()]:
        return found
    raise ArgumentTypeError("expected one or more names, separated by commas")
