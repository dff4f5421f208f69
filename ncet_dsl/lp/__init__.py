"""Sparse mixed-integer models, the solvers that take them, and how far to trust those."""
