"""What the studies share."""

from suites.catalog.registry import Suite


class Study(Suite):
    kind = "study"
