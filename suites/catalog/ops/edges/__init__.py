"""Tiny cases of the six ops, which are checked and not timed."""
