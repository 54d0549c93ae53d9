"""Plain typed values that every layer shares. Needs no torch."""
