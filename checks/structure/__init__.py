"""Holds the source to the rules of ARCHITECTURE.md. `tests/test_structure.py` runs these checks."""
