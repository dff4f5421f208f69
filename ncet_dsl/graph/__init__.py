"""Queries, patterns, edits, composition and passes on graphs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["compose", "edit", "passes", "query"])
