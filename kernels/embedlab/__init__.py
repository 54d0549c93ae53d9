"""Deterministic drop-in replacements for torch's embedding, embedding_bag and gather."""

from embedlab import probe, toolchain
from embedlab._native import load
from embedlab.functional import embedding, embedding_bag, gather
from embedlab.modules import Embedding, EmbeddingBag, convert
from embedlab.toolchain import BuildError

__all__ = [
    "BuildError",
    "Embedding",
    "EmbeddingBag",
    "convert",
    "embedding",
    "embedding_bag",
    "gather",
    "load",
    "probe",
    "toolchain",
]
