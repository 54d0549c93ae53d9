"""What scripts/gpu-check runs. It starts every GPU job as a process, and never imports torch itself."""
