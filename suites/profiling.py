"""Reading what --profile stored. docs/profiling.md explains it. Needs no torch."""

from suites.results.profiles import KERNELS, MEMORY, TRACE, Profile, read

__all__ = ["KERNELS", "MEMORY", "TRACE", "Profile", "read"]
