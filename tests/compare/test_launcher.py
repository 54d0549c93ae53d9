import sys
from contextlib import closing
from unittest.mock import MagicMock

import pytest

from suites.comparison import ComparisonError, sides
from suites.comparison.launcher import Parent
from suites.comparison.sources import Source


def test_a_python_without_the_dependencies_is_named(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    parent = Parent(str(python), tmp_path, "system")
    with closing(parent), pytest.raises(ComparisonError, match="cannot run the harness"):
        parent.fork()


@pytest.mark.parametrize(("pythons", "parents"), [("aa", ["a"]), ("ab", ["a", "b"] * 3)])
def test_no_parent_serves_one_side_twice_unless_it_serves_both(pythons, parents, tmp_path, monkeypatch):
    started = []

    def parent(python, *_):
        started.append(python)
        return MagicMock()

    monkeypatch.setattr(sides, "Parent", parent)
    harness = sides.Harness(tmp_path, MagicMock(), len(set(pythons)) == 1)
    for _ in range(3):
        with harness.processes(
            [sides.Side("side", Source("", None, tmp_path), python) for python in pythons]
        ):
            pass
    assert started == parents
