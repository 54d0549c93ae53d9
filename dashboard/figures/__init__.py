"""Matplotlib figures, shared by the pages and the report."""
