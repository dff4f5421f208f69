"""Sound bounds on a program of primitives."""
