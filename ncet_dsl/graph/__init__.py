"""Queries, patterns, edits, composition and passes on graphs."""
