"""Finds the compilers, and builds the native libraries into the cache or a wheel."""
