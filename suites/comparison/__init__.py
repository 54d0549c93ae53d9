"""Comparing two commits or two torch installs by running both, in paired turns."""

from suites import _aliases

__getattr__ = _aliases.lazy_names(__name__)
