"""Finds normalisations that a graph spells out, so that each can be lowered to one step."""
