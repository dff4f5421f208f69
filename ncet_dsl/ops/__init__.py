"""The operators, one file for each family."""

import pkgutil
from functools import cache
from importlib import import_module

from ncet_dsl.ir.operator import OPERATORS, Operator


@cache
def registry() -> dict[str, type[Operator]]:
    """Every operator class by its kind: all of ours, and those that users have defined."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        import_module(module.name)
    return OPERATORS
