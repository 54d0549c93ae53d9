"""Files of the build cache. Each has a checksum beside it: loading a cut library kills the process."""

import hashlib
import os
from pathlib import Path


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def is_whole(path: Path) -> bool:
    try:
        return checksum_file(path).read_bytes() == _checksum(path)
    except FileNotFoundError:
        return False


def keep(draft: Path, target: Path) -> None:
    """Move `draft` into the cache. Its bytes reach the disk before its name does."""
    checksum_file(draft).write_bytes(_checksum(draft))
    for old, new in ((checksum_file(draft), checksum_file(target)), (draft, target)):
        with old.open("rb") as file:
            os.fsync(file.fileno())
        old.replace(new)
