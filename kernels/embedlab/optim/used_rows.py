"""Which rows of a table have state other than zeros. The others need only their weight decay.

The flags are a cache. No checkpoint holds them, and they are found again from the state whenever something
other than our kernel may have written to it.
"""

import weakref
from collections.abc import Sequence

import torch
from torch import Tensor


class UsedRows:
    """A flag for each row of `arrays`, which are one table's state. The kernel sets those of new rows."""

    def __init__(self, arrays: Sequence[Tensor]) -> None:
        self._arrays = [weakref.ref(array) for array in arrays]
        self.flags = torch.zeros(len(arrays[0]), dtype=torch.bool, device=arrays[0].device)
        for array in arrays:  # unlike `any`, these make nothing as large as the table
            self.flags |= (array.amax(1) != 0) | (array.amin(1) != 0)
        self.note_write(arrays)

    @staticmethod
    def can_follow(array: Tensor) -> bool:
        """Whether its version counts the writes to it. Another process's writes go uncounted."""
        return array.numel() > 0 and not array.is_inference() and not (array.is_cpu and array.is_shared())

    def note_write(self, arrays: Sequence[Tensor]) -> None:
        """Call it after a write that has kept the flags right."""
        self._stamp = _stamp(arrays)

    def is_current(self, arrays: Sequence[Tensor]) -> bool:
        same = all(known() is array for known, array in zip(self._arrays, arrays, strict=True))
        return same and self._stamp == _stamp(arrays)


def _stamp(arrays: Sequence[Tensor]) -> list[tuple[int, int]]:
    return [(array.data_ptr(), array._version) for array in arrays]
