"""One reading of a library's source files, and which of them each source can include."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

_SUFFIXES = {".h", ".hpp", ".inc", ".cuh", ".cpp", ".cu"}
_INCLUDE = re.compile(rb'(?:#\s*include\w*|__has_include\s*\()\s*(?:["<]([^">\n]+)[">])?')


@dataclass(frozen=True)
class File:
    path: Path
    label: str  # the same in every copy of the source, wherever that lies
    modified_ns: int
    text: bytes

    def is_untouched(self) -> bool:
        """False after any edit, even one that was undone: a compiler may have read it meanwhile."""
        try:
            return self.path.stat().st_mtime_ns == self.modified_ns and self.path.read_bytes() == self.text
        except FileNotFoundError:
            return False


def read(folders: Iterable[Path]) -> list[File]:
    files = []
    for number, folder in enumerate(dict.fromkeys(folders)):
        for path in sorted(folder.rglob("*"), key=str):
            if path.suffix in _SUFFIXES:
                label = f"{number}{str(path).removeprefix(str(folder))}"
                with path.open("rb", buffering=0) as file:
                    files.append(File(path, label, os.fstat(file.fileno()).st_mtime_ns, file.read()))
    return files


def reachable(source: Path, flags: Sequence[str], files: Sequence[File]) -> list[File]:
    """The files that compiling `source` may read.

    It errs toward too many, and so needs no preprocessor: it ignores `#if`, takes every file of an included
    name, and takes all files if a macro supplies the name or a flag forces an include.
    """
    if any(re.search(r"(^|[=,])--?(pre-)?(include|imacros)", flag) for flag in flags):
        return list(files)
    names, unread = {source.name}, [source.name]
    while unread:
        name = unread.pop()
        for included in (i for file in files if file.path.name == name for i in _INCLUDE.findall(file.text)):
            if not included:
                return list(files)
            if (header := PurePath(included.decode(errors="replace")).name) not in names:
                names.add(header)
                unread.append(header)
    return [file for file in files if file.path.name in names]


def digest(settings: object, files: Iterable[File] = ()) -> str:
    state = hashlib.sha256(repr(settings).encode())
    for file in files:
        state.update(f"\0{file.label}\0{len(file.text)}\0".encode() + file.text)
    return state.hexdigest()[:20]
