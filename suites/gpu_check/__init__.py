"""Checks and times the CUDA kernels on a GPU, in steps that a later call can go on with (docs/gpu.md)."""
