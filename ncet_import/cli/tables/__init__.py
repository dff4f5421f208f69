"""Verifying a table of instances: reading it, running it, and the table of results."""
