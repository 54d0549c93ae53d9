"""Measuring, inside worker processes: check, time, memory, bits and profile."""
