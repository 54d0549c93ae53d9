"""Rules that let torch trace and batch the primitives. They are registered when the bindings load."""
