"""The quick way in for ordinary tensors. Each function returns None for a call that needs the full checks.

Once the bindings are loaded, `install` replaces them with those of csrc/torch/shortcut.cpp.
"""

import ctypes

from torch import Tensor


def pool(weight: object, input: object, offsets: object, flags: int, /) -> Tensor | None:
    return None


def gather(input: object, dim: int, index: object, flags: int, /) -> Tensor | None:
    return None


def install(bindings: ctypes.CDLL) -> None:
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_bool)(("embedlab_shortcut", bindings))
    globals().update(pool=make(False), gather=make(True))
