"""Sizes, Refs, arrays and graphs that have shapes and no contents."""
