"""Packages that a test needs, and that may be missing or may not support the installed torch."""

import importlib
import os

import pytest
import torch


def require(module):
    """The module, or a skip that says why. A package named in $EMBEDLAB_TESTS_NEED must import."""
    stock = torch.index_select, torch.select
    try:
        return importlib.import_module(module)
    except Exception as error:  # a package made for another torch fails in many ways
        if module.partition(".")[0] in os.environ.get("EMBEDLAB_TESTS_NEED", "").split(","):
            raise
        pytest.skip(f"{module} does not import with torch {torch.__version__}: {error!r:.200}")
    finally:  # torch_geometric replaces these, even where its import then fails, and later tests need stock's
        torch.index_select, torch.select = stock
