"""Pages and figures over stored results. Nothing here imports torch."""
