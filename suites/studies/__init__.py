"""Suites that answer a question: one module each. Their findings need no torch."""
