"""The options that choose a gradient's algorithm and layout. A module checks them without loading any C++."""

from embedlab._flags import FLAGS


def switch(value: object, name: str) -> bool:
    if not (isinstance(value, int) or type(value).__module__ == "numpy"):
        raise TypeError(f"argument '{name}' must be bool, not {type(value).__name__}")
    return bool(value)


def gradient_flags(
    algorithm: str, sparse: bool, coalesce: bool, accumulate: bool, sparse_name: str = "sparse"
) -> int:
    if sparse is coalesce is accumulate is False and algorithm == "sorted":  # a small call feels every check
        return 0
    if algorithm not in ("sorted", "index_add"):
        raise ValueError(f"algorithm has to be 'sorted' or 'index_add', not {algorithm!r}")
    flags = FLAGS["Atomic"] if algorithm == "index_add" else 0
    if switch(sparse, sparse_name):
        flags |= FLAGS["Sparse"]
    if switch(coalesce, "coalesce"):
        if flags != FLAGS["Sparse"]:
            raise ValueError(f"coalesce=True needs {sparse_name}=True and algorithm='sorted'")
        flags |= FLAGS["Coalesce"]
    if switch(accumulate, "accumulate"):
        if flags:
            raise ValueError(f"accumulate=True needs {sparse_name}=False and algorithm='sorted'")
        flags |= FLAGS["Accumulate"]
    return flags
