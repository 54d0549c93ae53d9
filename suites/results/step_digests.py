"""The digests that a diagnosis keeps of each training step, and where two sets of them first differ."""

# For each step, a digest by the name of what was hashed. The first entry is of what training starts from.
Digests = list[dict[str, str]]

PARAMETER = "parameter"  # how the names of the parameters' own digests begin


def first_difference(one: Digests, other: Digests) -> tuple[int, str] | None:
    """The step and the name, over the steps that both have. What only one of them holds differs."""
    for step, (ours, theirs) in enumerate(zip(one, other, strict=False)):
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                return step, name
    return None
