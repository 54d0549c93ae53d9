"""Rules that let torch trace and batch the primitives, and the pass that takes enable() into Inductor."""
