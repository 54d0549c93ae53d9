"""Keeps a script that is being diagnosed from replacing its checkpoints with a model of a few steps."""

import functools
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

_skipped: set[Path] = set()


def skip_saving() -> None:
    """From now on, torch.save and safetensors write nothing to a path."""
    _replace(torch.serialization.save, "f")
    if find_spec("safetensors"):
        _replace(import_module("safetensors.torch").save_file, "filename")
    # A careful script saves under a temporary name, and then renames the file.
    os.replace, os.rename = _unless_skipped(os.replace), _unless_skipped(os.rename)


def _replace(save: Callable[..., None], argument: str) -> None:
    @functools.wraps(save)
    def skipping(*args: Any, **kwargs: Any) -> None:
        target = args[1] if len(args) > 1 else kwargs.get(argument)
        if isinstance(target, str | os.PathLike):
            _skipped.add(Path(target).absolute())
        else:  # a buffer, as when a tensor is pickled, or a file that opening has already emptied
            save(*args, **kwargs)

    for module in list(sys.modules.values()):  # which may have imported it by name
        if isinstance(module, ModuleType):
            vars(module).update({name: skipping for name, value in vars(module).items() if value is save})


def _unless_skipped(rename: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(rename)
    def renaming(src: Any, dst: Any, **options: Any) -> None:
        if Path(os.fsdecode(src)).absolute() not in _skipped:
            rename(src, dst, **options)

    return renaming
