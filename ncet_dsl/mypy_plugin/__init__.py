"""Shape checking for mypy. Enable it with `plugins = ncet_dsl.mypy_plugin`.

The plugin has no shape rules. It runs the real operator functions on `Ref`s that have shapes and
no values (`dry_run`), and keeps each shape as a string in the `Ref`'s type (`carriers`).
"""

from mypy.plugin import Plugin

from ncet_dsl.mypy_plugin.routing import ShapePlugin


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    return ShapePlugin
