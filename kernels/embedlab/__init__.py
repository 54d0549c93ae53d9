"""Deterministic drop-in replacements for torch's embedding, embedding_bag and gather."""

from embedlab.toolchain import BuildError

__all__ = ["BuildError"]
