"""Comparing two commits or two torch installs by running both, in paired turns."""
