"""Measures a user's own training step, and each remedy for its lookups."""
