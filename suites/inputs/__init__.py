"""Workloads, and the seeded values and traces that fill them."""
