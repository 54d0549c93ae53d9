"""The ops: one module each, with its inputs, its reference and its implementations."""
