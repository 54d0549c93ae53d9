"""Gives every Python that has this folder on PYTHONPATH the stand-in GPUs."""

from tests.cuda.standin.hooks import install

install()
