"""Names the code that a result belongs to, so that a later call goes on only with results of its own."""

import hashlib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def of(*folders: str) -> str:
    state = hashlib.sha256()
    with suppress(metadata.PackageNotFoundError):
        state.update(metadata.version("torch").encode())
    for folder in folders:
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix in (".py", ".h", ".cpp", ".cuh", ".cu"):
                state.update(path.read_bytes())
    return state.hexdigest()[:8]
