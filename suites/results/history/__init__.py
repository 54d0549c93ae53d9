"""The steps in stored runs, and the commits that made them."""

# ruff: noqa: F401
from suites.results.history.answer import History, find
from suites.results.history.step import Step
from suites.results.history.tracks import MACHINE, read
