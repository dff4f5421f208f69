"""Calls that choose among the parts."""
