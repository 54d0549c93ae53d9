"""Keeps a script that is being diagnosed from harming its user's files, its checkpoints above all.

A file that the run did not create is never emptied, extended, moved or removed: a write to it goes to a spare
file instead. What the run creates once it is training is listed, and removed when the run has ended, or the
next run might resume from it. This reaches Python's own file functions, torch.save and safetensors.
"""

import builtins
import bz2
import functools
import io
import json
import math
import os
import shutil
import sys
import tarfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from embedlab.build import cache

_JOURNAL, _SPARE = "created", "spare"
_BUILDS = (".triton", "__pycache__", "torchinductor", "torch_extensions")  # how such folders' names begin
_PATH = str | bytes | os.PathLike


class Guard:
    def __init__(self, scratch: Path) -> None:
        self.training = False
        self._spares, self._started = scratch.resolve() / _SPARE, time.time()
        self._spares.mkdir(exist_ok=True)
        self._exempt = self._spares.parent, cache.cache_dir().resolve()
        self._journal = os.open(scratch / _JOURNAL, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._created: set[Path] = set()
        self._rewritten: dict[Path, str] = {}  # the spare that a read must find
        self._unremoved: set[Path] = set()  # what the script believes to be gone

    def install(self) -> None:
        """For the rest of the process."""

        def wrap(holder: Any, name: str, guard: Callable[..., Any]) -> None:
            original = getattr(holder, name)
            setattr(holder, name, functools.wraps(original)(functools.partial(guard, original)))

        wrap(io, "open", self._open)
        builtins.open = io.open  # type: ignore[assignment]
        # These took their `open` when they were imported. Any other such module is stopped by the hook.
        tarfile.bltn_open = bz2._builtin_open = io.open  # type: ignore[attr-defined]
        np.lib._datasource._file_openers._file_openers[None] = io.open  # type: ignore[attr-defined]
        sys.addaudithook(self._refuse_unguarded)
        guards: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("remove", "unlink", "rmdir", "truncate"), self._remove),
            **dict.fromkeys(("rename", "replace"), self._rename),
            **dict.fromkeys(("link", "symlink"), self._link),
            **{"open": self._open_descriptor, "mkdir": self._mkdir},
        }
        for name, guard in guards.items():
            wrap(os, name, guard)
        # These two open their files in compiled code.
        wrap(torch, "save", functools.partial(self._save, "f"))
        if find_spec("safetensors"):
            wrap(import_module("safetensors.torch"), "save_file", functools.partial(self._save, "filename"))

    def _is_exempt(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._exempt)) or any(
            p.startswith(_BUILDS) for p in path.parts[:-1]
        )

    def _is_kept(self, path: Path, if_before: float = math.inf) -> bool:
        """A folder is, if anything in it is."""
        if path.is_dir() and not path.is_symlink():
            return any(self._is_kept(inner, if_before) for inner in path.iterdir())
        is_file = path not in self._created and (path.is_symlink() or path.is_file())
        return is_file and not self._is_exempt(path) and path.lstat().st_mtime < if_before

    def _note(self, path: Path) -> None:
        """Before anything that may create it."""
        if not os.path.lexists(path) and not self._is_exempt(path):
            self._created.add(path)
            if self.training and ".cache" not in path.parts:  # a download need not come again
                os.write(self._journal, f"{json.dumps(str(path))}\n".encode())

    def _target(self, file: Any, dir_fd: int | None = None, appends: bool = False) -> Any:
        """Where a write to `file` goes."""
        if not isinstance(file, _PATH):
            return file
        self._note(path := Path(os.path.realpath(_located(file, dir_fd))))
        # An empty file has nothing to lose, and may be a lock.
        if not (path.is_file() and self._is_kept(path) and (path.stat().st_size or path in self._unremoved)):
            return file
        spare = str(self._spares / f"{hash(path):x}")
        return spare if appends else self._rewritten.setdefault(path, spare)

    def _open(
        self, original: Callable[..., Any], file: Any, mode: str = "r", *rest: Any, **named: Any
    ) -> Any:
        if isinstance(file, _PATH):
            if "x" in mode and _located(file) in self._unremoved:
                mode = mode.replace("x", "w")
            if "x" in mode:
                self._note(_located(file))
            elif "w" in mode or "a" in mode:
                file = self._target(file, appends="a" in mode)
            elif self._rewritten:
                file = self._rewritten.get(Path(os.path.realpath(_located(file))), file)
        return original(file, mode, *rest, **named)

    def _refuse_unguarded(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[1] and arguments[2] & (os.O_TRUNC | os.O_APPEND):
            file = arguments[0]
            if self._target(file) is not file:
                raise PermissionError(f"a diagnosis does not let the script change {file}")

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
        if not isinstance(path, int) and self._is_kept(located := _located(path, named.get("dir_fd"))):
            self._unremoved.add(located)
        else:
            original(path, *rest, **named)

    def _mkdir(self, original: Callable[..., None], path: Any, *rest: Any, **named: Any) -> None:
        if (folder := _located(path, named.get("dir_fd"))) not in self._unremoved:
            self._note(folder)
            original(path, *rest, **named)

    def _link(self, original: Callable[..., None], src: Any, dst: Any, *rest: Any, **named: Any) -> None:
        if not self._is_kept(link := _located(dst, named.get("dir_fd", named.get("dst_dir_fd")))):
            self._note(link)
            original(src, dst, *rest, **named)
            if original.__name__ == "link" and self._is_kept(_located(src, named.get("src_dir_fd"))):
                self._created.discard(link)  # it is the same file

    def _rename(self, original: Callable[..., None], src: Any, dst: Any, **named: Any) -> None:
        source, target = _located(src, named.get("src_dir_fd")), _located(dst, named.get("dst_dir_fd"))
        # A new source may be the work of compiled code, which creates its files unseen.
        if self._is_kept(source, self._started):
            return self._unremoved.add(source)
        if self._is_kept(target):
            return None
        for moved in (source, *(source.rglob("*") if source.is_dir() else ())):
            if moved in self._created:
                self._note(target / moved.relative_to(source))
        return original(src, dst, **named)


def remove_created(scratch: Path) -> None:
    """In the command, after a run. A folder goes only if it is empty."""
    if not (journal := scratch / _JOURNAL).exists():
        return
    for path in sorted({Path(json.loads(line)) for line in journal.read_text().splitlines()}, reverse=True):
        if path.parent.resolve() != path.parent:  # a link has taken its folder's place
            continue
        with suppress(OSError):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
    journal.unlink()
    shutil.rmtree(scratch / _SPARE, ignore_errors=True)


def _located(path: Any, dir_fd: int | None = None) -> Path:
    """Its one absolute name. A link at its end is not followed."""
    whole = Path("." if dir_fd is None else f"/proc/self/fd/{dir_fd}", os.fsdecode(path))
    return Path(os.path.realpath(whole.parent), whole.name)
