"""Operators, nodes and the immutable graph."""
