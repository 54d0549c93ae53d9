"""The steps that measure one case, inside a worker process."""
