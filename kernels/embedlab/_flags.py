"""The `flags` argument of the primitives. csrc/torch/flags.h has the same values, and their meanings."""

BAGS = 1 << 0
LAST_OFFSET = 1 << 1
MEAN = 1 << 2
READ_PADDING = 1 << 3
FREQUENCY = 1 << 4
GRAD_FREQUENCY = 1 << 5
SPARSE = 1 << 6
COALESCE = 1 << 7
ATOMIC = 1 << 8
SKIP_EMPTY = 1 << 9
ARGMAX = 1 << 10
SLICES = 1 << 11
SUBSCRIPT = 1 << 12
ACCUMULATE = 1 << 13
SOURCES = 1 << 14
