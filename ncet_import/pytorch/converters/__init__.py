"""The converters and rewrites of ATen operators. Importing a module fills the tables."""

from ncet_import.pytorch.conversion.registry import CONVERTERS, REWRITES
from ncet_import.pytorch.converters import (
    arithmetic,
    choices,
    masks,
    normalization,
    products,
    reductions,
    scatters,
    smooth,
    windows,
)

__all__ = [
    "CONVERTERS",
    "REWRITES",
    "arithmetic",
    "choices",
    "masks",
    "normalization",
    "products",
    "reductions",
    "scatters",
    "smooth",
    "windows",
]
