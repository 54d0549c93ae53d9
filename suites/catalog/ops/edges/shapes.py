"""The operands of each op's edge cases. Each edge departs from a plain call in the way that it is named."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Edge:
    table: tuple[int, ...] = (7, 5)
    index: tuple[int, ...] = (11,)
    dim: int = 0
    strides: str = "contiguous"  # of every operand: or "transposed", "sliced" or "expanded"
    offsets: tuple[int, ...] | None = (0, 3, 3, 4, 9)  # of a bag. The second is empty, the third has one id
    mixed_dtypes: bool = False  # the offsets have the other index dtype
    ties: bool = False  # many of the table's values are equal
    source: tuple[int, ...] | None = None  # scatter_add's, where it is larger than the index


def _strided(edge: Edge, prefix: str = "") -> dict[str, Edge]:
    return {prefix + how: replace(edge, strides=how) for how in ("transposed", "sliced", "expanded")}


_OF_ROWS = {
    "plain": Edge(),
    **{f"width-{width}": Edge((4, width)) for width in (1, 33, 131)},
    "one-row": Edge((1, 3)),
    "one-id": Edge(index=(1,), offsets=(0,)),
    "duplicates": Edge((2, 9), (150,), offsets=(0, 2)),  # more than our kernels' chunks of 64
    "no-ids": Edge(index=(0,), offsets=(0, 0)),
    **_strided(Edge()),
}
_IDS_2D = Edge(index=(3, 4), offsets=None)
_EMBEDDING = _OF_ROWS | {
    "width-0": Edge((4, 0)),
    "ids-0d": Edge(index=()),
    "ids-2d": _IDS_2D,
    "ids-3d": Edge(index=(2, 3, 2)),
    "no-ids-2d": Edge(index=(2, 0)),
    **_strided(_IDS_2D, "ids-2d-"),
}
_BAG = _OF_ROWS | {
    "empty-outer-bags": Edge(offsets=(0, 0, 4, 11)),
    "mixed-dtypes": Edge(mixed_dtypes=True),
    "ties": Edge(ties=True),
    "ids-2d": _IDS_2D,
    "ids-2d-transposed": replace(_IDS_2D, strides="transposed"),
}
# Where the axes are equally long, a kernel that ignores `dim` meets no error of shape.
_OF_SLICES = _OF_ROWS | {
    **{f"dim={dim}": Edge((5, 5), (5,), dim) for dim in (1, -1, -2)},
    **{f"3d-dim={dim}": Edge((3, 4, 5), (6,), dim) for dim in (0, 1, 2, -2)},
    "1d": Edge((7,)),
    "width-0": Edge((4, 0)),
    "no-ids-dim=1": Edge(index=(0,), dim=1),
    **_strided(Edge(dim=1), "dim=1-"),
}
_OF_ELEMENTS = {
    "plain": Edge(index=(11, 5)),
    **{f"width-{width}": Edge((4, width), (6, width)) for width in (1, 33, 131)},
    "one-id": Edge(index=(1, 1)),
    "duplicates": Edge((2, 3), (150, 3)),
    "no-ids": Edge(index=(0, 5)),
    **_strided(Edge(index=(11, 5))),
    **{f"dim={dim}": Edge((5, 5), (5, 5), dim) for dim in (1, -1, -2)},
    **{f"3d-dim={dim}": Edge((3, 4, 5), (3, 4, 5), dim) for dim in (0, 1, 2, -2)},
    "0d": Edge((), ()),
    "1d": Edge((7,)),
    "narrow-index": Edge(index=(11, 3)),
    "short-index-dim=1": Edge(index=(4, 9), dim=1),
    "no-ids-dim=1": Edge(index=(7, 0), dim=1),
    **_strided(Edge(index=(7, 9), dim=1), "dim=1-"),
}

EDGES = {
    "embedding": _EMBEDDING,
    "embedding_bag": _BAG,
    "gather": _OF_ELEMENTS,
    "index_select": _OF_SLICES,
    "index_add": _OF_SLICES,
    "scatter_add": _OF_ELEMENTS | {"large-source": Edge(index=(6, 3), source=(8, 4))},
}
