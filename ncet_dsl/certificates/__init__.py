"""Proofs that can be checked without the search: their format, the recorder and the checker."""
