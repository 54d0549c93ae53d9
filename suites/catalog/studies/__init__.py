"""Suites that answer a question: one module each. results/findings.py has their answers."""
