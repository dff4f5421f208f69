"""Rewrites of a problem into an easier one over the same inputs, each with a map back."""
