"""Benchmarks. Each measures its subject and what it is set beside in one run, and reports their ratio."""
