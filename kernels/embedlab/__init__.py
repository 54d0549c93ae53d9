"""Deterministic kernels for torch's lookups: under stock's own ops, or as drop-in functions and modules."""

from embedlab import distributed, optim, probe
from embedlab._native import load
from embedlab.build import toolchain
from embedlab.build.toolchain import BuildError
from embedlab.collection import EmbeddingBagCollection
from embedlab.functional import (
    aggregate,
    embedding,
    embedding_bag,
    gather,
    index_add,
    index_select,
    scatter_add,
)
from embedlab.modules import Embedding, EmbeddingBag, convert, revert
from embedlab.takeover import coverage, disable, enable, enabled

__all__ = [
    "BuildError",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "aggregate",
    "convert",
    "coverage",
    "disable",
    "distributed",
    "embedding",
    "embedding_bag",
    "enable",
    "enabled",
    "gather",
    "index_add",
    "index_select",
    "load",
    "optim",
    "probe",
    "revert",
    "scatter_add",
    "toolchain",
]
