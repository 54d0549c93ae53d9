"""A whole run: devices, worker processes, the result file and the closing table."""
