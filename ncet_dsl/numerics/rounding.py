"""Bounds on the rounding errors of float64 arithmetic."""

from typing import overload

import numpy as np

from ncet_dsl.arrays import Array, IndexArray

UNIT_ROUNDOFF = 2.0**-53
"""The largest relative error of one operation."""
COEFFICIENT_ERROR = 8 * UNIT_ROUNDOFF
"""The relative error allowed in a derived coefficient, such as a mean's or a BatchNorm's."""
UNDERFLOW = 1e-300
"""More than all the products of any program can lose by underflow."""


@overload
def roundoff(terms: int) -> float: ...
@overload
def roundoff(terms: IndexArray) -> Array: ...
def roundoff(terms: int | IndexArray) -> float | Array:
    """A limit on the relative error of a sum of so many products, taken in any order.

    The error is relative to the sum of the terms' absolute values. The limit is twice the usual
    one, with room for a few more operations and for coefficients that were themselves derived.
    """
    return 2 * ((terms + 8) * UNIT_ROUNDOFF + COEFFICIENT_ERROR)


def sum_rounded_up(first: Array, second: Array) -> Array:
    """The least float that is not below the exact sum. Knuth's two-sum gives what was lost."""
    with np.errstate(over="ignore", invalid="ignore"):
        total = first + second
        part = total - first
        lost = (first - (total - part)) + (second - part)
        return np.where(lost <= 0, total, np.nextafter(total, np.inf))
