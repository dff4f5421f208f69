"""The converters and rewrites of ATen operators. Importing a module fills the tables."""

from ncet_import.pytorch.conversion.registry import CONVERTERS, REWRITES
from ncet_import.pytorch.converters import (
    arithmetic,
    choices,
    derivatives,
    masks,
    normalization,
    products,
    reductions,
    scatters,
    smooth,
    steps,
    windows,
)

__all__ = [
    "CONVERTERS",
    "REWRITES",
    "arithmetic",
    "choices",
    "derivatives",
    "masks",
    "normalization",
    "products",
    "reductions",
    "scatters",
    "smooth",
    "steps",
    "windows",
]
