"""Bounds over a folded network: a piecewise-linear program multiplied out into one matrix."""
