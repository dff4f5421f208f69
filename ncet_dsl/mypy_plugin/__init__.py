"""Shape checking for mypy. Enable it with `plugins = ncet_dsl.mypy_plugin`.

The plugin has no shape rules. It traces the user's module (`tracing`) on values that have shapes
and no contents (`symbolic`), through the library's real functions and layers.
"""

from mypy.plugin import Plugin

from ncet_dsl.mypy_plugin.hooks import ShapePlugin


def plugin(version: str) -> type[Plugin]:
    """mypy's entry point."""
    return ShapePlugin
