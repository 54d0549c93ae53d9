"""One colour and one marker for each implementation, the same on every page and in every run."""

import zlib
from collections.abc import Iterable

# From the colour-blind-safe sets of Okabe and Ito and of Tol: those that show on white and on black.
_LOOKS = {
    "torch": ("#8C8C8C", "s"),
    "torch-deterministic": ("#D55E00", "D"),
    "torch-index-add": ("#E69F00", "v"),
    "torch-indexing": ("#997700", "X"),
    "torch-sparse": ("#CC79A7", "<"),
    "torch-clone": ("#CCBB44", "d"),
    "torch-compile": ("#999933", "P"),
    "torch-csr": ("#B07050", "^"),
    "torch-csr-reduce": ("#C49A6C", ">"),
    "fbgemm": ("#AA4499", "p"),
    "liger": ("#44AA99", "h"),
    "embedlab": ("#0077BB", "o"),
    "embedlab-enable": ("#6699CC", "H"),
    "embedlab-enable-compile": ("#5566DD", "P"),
    "embedlab-index-add": ("#56B4E9", "^"),
    "embedlab-sparse": ("#009E73", ">"),
    "embedlab-out-of-place": ("#22BBCC", "8"),
}
# Plug-ins' looks. Ours are the blues and greens, so none of these is.
_SPARE_COLOURS = ("#EE3388", "#A84FE8", "#F2645A", "#DD55CC")
_SPARE_MARKERS = ("*", "P", "X")

GOOD, BAD, NEUTRAL = "#0077BB", "#CC3311", "#8C8C8C"


def _look(impl: str) -> tuple[str, str]:
    code = zlib.crc32(impl.encode(errors="replace"))
    spare = _SPARE_COLOURS[code % len(_SPARE_COLOURS)], _SPARE_MARKERS[code % len(_SPARE_MARKERS)]
    return _LOOKS.get(impl, spare)


def colour(impl: str) -> str:
    return _look(impl)[0]


def marker(impl: str) -> str:
    return _look(impl)[1]


def in_order(impls: Iterable[str]) -> list[str]:
    """The distinct names: stock first, then peers, ours and plug-ins."""
    names = set(impls)
    return [name for name in _LOOKS if name in names] + sorted(names - set(_LOOKS))
