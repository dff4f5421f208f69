"""The `ncet-dsl` command."""

from ncet_import.cli.entry import main

__all__ = ["main"]
