"""The part of a recording that a replay reads: each kind of call, and the indices of its first few.

Its arrays' names start with PREFIX. `calls` is JSON, and the others are named KIND/BATCH/ARRAY.
"""

import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from suites.inputs.traces.trace import MAX_LOOKUPS, TraceError, explained
from suites.model.cases import Lookups, RecordedCall

PREFIX = "replay/"
MAX_INDICES = 4 * MAX_LOOKUPS  # after which a recording takes no more batches or kinds
_VERSION = 1
_ARRAYS = ("indices", "offsets", "weights")

Kind = tuple[RecordedCall, int, Sequence[Lookups]]  # with how often it was made, and its first batches


def to_arrays(kinds: Sequence[Kind], left_out: int) -> dict[str, Any]:
    if not kinds:
        return {}
    listed = [
        {"call": asdict(call), "calls": calls, "shapes": [(b.table_shape, b.index_shape) for b in batches]}
        for call, calls, batches in kinds
    ]
    text = json.dumps({"version": _VERSION, "left_out": left_out, "kinds": listed})
    return {f"{PREFIX}calls": np.array(text)} | {
        f"{PREFIX}{kind}/{number}/{name}": getattr(batch, name)
        for kind, (_, _, batches) in enumerate(kinds)
        for number, batch in enumerate(batches)
        for name in _ARRAYS
        if getattr(batch, name) is not None
    }


def holds_calls(trace: str) -> bool:
    """Whatever is wrong with a file is for its reader to say."""
    with suppress(OSError, zipfile.BadZipFile):
        if (path := Path(trace).expanduser()).is_file():
            with zipfile.ZipFile(path) as archive:
                return f"{PREFIX}calls.npy" in archive.namelist()
    return False


def read(trace: str) -> tuple[list[Kind], int]:
    """The kinds of call, and how many calls the recording had no room for."""
    with explained(path := Path(trace).expanduser()), np.load(path) as stored:
        header = json.loads(str(stored[f"{PREFIX}calls"]))
        try:
            if header["version"] > _VERSION:
                raise TraceError("a later version recorded it: upgrade embedlab")
            kinds = [_kind(stored, f"{PREFIX}{n}/", **kind) for n, kind in enumerate(header["kinds"])]
            return kinds, header["left_out"]
        except (KeyError, TypeError) as error:
            raise TraceError(f"its list of calls is damaged ({error})") from error


def _kind(stored: Any, prefix: str, call: dict[str, Any], calls: int, shapes: list[list[list[int]]]) -> Kind:
    batches = []
    for n, (table, index) in enumerate(shapes):
        offsets, weights = (stored.get(f"{prefix}{n}/{name}") for name in _ARRAYS[1:])
        batches.append(Lookups(stored[f"{prefix}{n}/indices"], offsets, weights, tuple(table), tuple(index)))
    return replace(RecordedCall(**call), options=tuple(map(tuple, call["options"]))), calls, batches
