"""released.py follows the docs of release 7de5a08, and keeps working. Never adapt it to a later one."""

import subprocess
import sys

import pytest

import suites
from tests.released.released import STORED_BY
from tests.suite.helpers import ROOT


def call(statements):
    """In a process of its own, because the program counts the calls that enable() has served."""
    program = f"from tests.released.released import *; {statements}"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_program(tmp_path):
    folder = f"Path({str(tmp_path)!r})"
    call(f"the_ops(); training(); the_suite({folder}); a_diagnosis({folder})")


def test_each_releases_reference_runs_open_and_keep_their_bits(tmp_path):
    for release in STORED_BY:
        if subprocess.run(["git", "cat-file", "-e", release], cwd=ROOT, capture_output=True).returncode:
            pytest.skip(f"this copy lacks commit {release}: it needs a full clone")
    call(f"stored_runs(Path({str(tmp_path)!r}))")


def test_every_public_name_loads_and_no_other():
    assert all(getattr(suites, name) for name in suites.__all__) and set(suites.__all__) <= set(dir(suites))
    assert not hasattr(suites, "registry")
