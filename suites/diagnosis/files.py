"""Keeps a script that is being diagnosed from harming its user's files, its checkpoints above all.

A file that is older than the run is never emptied, extended, moved or removed: such a write goes to a spare
file instead. What the run creates once it is training is listed, and removed when the run has ended, or the
next run might resume from it. This reaches Python's own file functions, torch.save and safetensors.
"""

import builtins
import functools
import io
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

_JOURNAL, _SPARE = "created", "spare"
_CACHES = (".cache", ".triton", "__pycache__", "torchinductor")  # how the names of their folders begin


class Guard:
    def __init__(self, scratch: Path) -> None:
        self.training = False
        self._spare = scratch.resolve() / _SPARE
        self._started = time.time()
        self._journal = os.open(scratch / _JOURNAL, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._created: set[Path] = set()
        self._kept: set[Path] = set()  # once found old, whatever a chmod or a touch then does
        self._unremoved: set[Path] = set()  # folders that the script believes to be gone

    def install(self) -> None:
        """For the rest of the process."""

        def wrap(holder: Any, name: str, guard: Callable[..., Any]) -> None:
            original = getattr(holder, name)
            setattr(holder, name, functools.wraps(original)(functools.partial(guard, original)))

        wrap(io, "open", self._open)
        builtins.open = io.open  # type: ignore[assignment]
        guards: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("remove", "unlink", "truncate"), self._remove),
            **dict.fromkeys(("rename", "replace"), self._rename),
            **dict.fromkeys(("link", "symlink"), self._link),
            **{"open": self._open_descriptor, "mkdir": self._mkdir, "rmdir": self._rmdir},
        }
        for name, guard in guards.items():
            wrap(os, name, guard)
        # These two open their files in compiled code.
        wrap(torch, "save", functools.partial(self._save, "f"))
        if find_spec("safetensors"):
            wrap(import_module("safetensors.torch"), "save_file", functools.partial(self._save, "filename"))

    def _is_exempt(self, path: Path) -> bool:
        return path.is_relative_to(self._spare.parent) or any(
            part.startswith(_CACHES) for part in path.parts[:-1]
        )

    def _is_kept(self, path: Path) -> bool:
        if path in self._created or self._is_exempt(path):
            return False
        if path.is_dir() and not path.is_symlink():
            return any(map(self._is_kept, path.iterdir()))
        with suppress(OSError):
            if path.lstat().st_mtime < self._started and (path.is_symlink() or path.is_file()):
                self._kept.add(path)
        return path in self._kept

    def _note(self, path: Path) -> None:
        """Before anything that may create it."""
        if not os.path.lexists(path) and not self._is_exempt(path):
            self._created.add(path)
            if self.training:
                os.write(self._journal, f"{json.dumps(str(path))}\n".encode())

    def _target(self, file: Any, dir_fd: int | None = None) -> Any:
        """Where a write to `file` goes."""
        if not isinstance(file, str | bytes | os.PathLike):
            return file
        self._note(path := Path(os.path.realpath(_located(file, dir_fd))))
        # An empty file has nothing to lose, and may be a lock.
        return str(self._spare) if path.is_file() and self._is_kept(path) and path.stat().st_size else file

    def _open(
        self, original: Callable[..., Any], file: Any, mode: str = "r", *rest: Any, **named: Any
    ) -> Any:
        if "x" in mode and isinstance(file, str | bytes | os.PathLike):
            self._note(_located(file))
        return original(self._target(file) if {"w", "a"} & set(mode) else file, mode, *rest, **named)

    def _open_descriptor(
        self, original: Callable[..., int], path: Any, flags: int, *rest: Any, **named: Any
    ) -> int:
        if flags & (os.O_TRUNC | os.O_APPEND) and not flags & os.O_EXCL:
            if (target := self._target(path, named.get("dir_fd"))) is not path:
                return original(target, flags | os.O_CREAT, *rest, **named)
        elif flags & os.O_CREAT:
            self._note(_located(path, named.get("dir_fd")))
        return original(path, flags, *rest, **named)

    def _save(self, name: str, original: Callable[..., None], *given: Any, **named: Any) -> None:
        if name in named:
            return original(*given, **named | {name: self._target(named[name])})
        return original(*given[:1], *map(self._target, given[1:2]), *given[2:], **named)

    def _remove(self, original: Callable[..., None], path: Any, *rest: Any, **named: Any) -> None:
        if isinstance(path, int) or not self._is_kept(_located(path, named.get("dir_fd"))):
            original(path, *rest, **named)

    def _rmdir(self, original: Callable[..., None], path: Any, **named: Any) -> None:
        if self._is_kept(folder := _located(path, named.get("dir_fd"))):
            self._unremoved.add(folder)
        else:
            original(path, **named)

    def _mkdir(self, original: Callable[..., None], path: Any, *rest: Any, **named: Any) -> None:
        if (folder := _located(path, named.get("dir_fd"))) not in self._unremoved:
            self._note(folder)
            original(path, *rest, **named)

    def _link(self, original: Callable[..., None], src: Any, dst: Any, *rest: Any, **named: Any) -> None:
        if not self._is_kept(link := _located(dst, named.get("dir_fd", named.get("dst_dir_fd")))):
            self._note(link)
            original(src, dst, *rest, **named)

    def _rename(self, original: Callable[..., None], src: Any, dst: Any, **named: Any) -> None:
        source, target = _located(src, named.get("src_dir_fd")), _located(dst, named.get("dst_dir_fd"))
        if self._is_kept(source) or self._is_kept(target):
            return
        for moved in (source, *(source.rglob("*") if source.is_dir() else ())):
            if moved in self._created:
                self._note(target / moved.relative_to(source))
        original(src, dst, **named)


def remove_created(scratch: Path) -> None:
    """In the command, after a run. A folder goes only if it is empty."""
    if not (journal := scratch / _JOURNAL).exists():
        return
    for path in sorted({Path(json.loads(line)) for line in journal.read_text().splitlines()}, reverse=True):
        with suppress(OSError):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
    journal.unlink()


def _located(path: Any, dir_fd: int | None = None) -> Path:
    """Its one absolute name. A link at its end is not followed."""
    whole = Path("." if dir_fd is None else f"/proc/self/fd/{dir_fd}", os.fsdecode(path))
    return Path(os.path.realpath(whole.parent), whole.name)
