"""Gradient search and branch and bound, for verification and for optimisation alike."""
