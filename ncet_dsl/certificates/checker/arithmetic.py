"""Arithmetic that errs only outwards.

Every number is a rational with a power of two below the line, held in a float64. A single sum or
product is IEEE's, which is the nearest such number, and `up` then steps past the exact result. A
sum of many terms is done in integers and is exact, so no order of summation matters.
"""

from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array

Matrix: TypeAlias = Any
"""A two-dimensional array, dense or in CSR form with no repeated entry."""

_SMALLEST, _LARGEST = 2.0**-400, 2.0**400
"""Scales stay between these, so that no scaled integer underflows or overflows."""


def up(rounded: Array) -> Array:
    """A number above the exact result of the one operation that gave `rounded`."""
    return np.nextafter(rounded, np.inf)


def power_above(sizes: Array) -> Array:
    """A power of two above each size. NaN and infinity stop the check here."""
    if not (sizes < _LARGEST).all():
        raise OverflowError("a number is too large to check: the limit is 2**400")
    return np.ldexp(1.0, np.frexp(np.maximum(sizes, _SMALLEST))[1])


def entries(matrix: Matrix) -> Array:
    """The numbers that a matrix stores."""
    return np.asarray(matrix.data if isinstance(matrix, csr_array) else matrix)


def with_entries(matrix: Matrix, values: Any) -> Matrix:
    """A matrix that has `values` in the place of `entries(matrix)`."""
    if isinstance(matrix, csr_array):
        return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
    return values


def by_row(matrix: Matrix, values: Array) -> Array:
    """For each of `entries(matrix)`, the value that belongs to its row."""
    if isinstance(matrix, csr_array):
        return np.repeat(values, np.diff(matrix.indptr))
    return values[:, None]


def by_column(matrix: Matrix, values: Array) -> Array:
    """For each of `entries(matrix)`, the value that belongs to its column."""
    return values[matrix.indices] if isinstance(matrix, csr_array) else values


def row_scales(matrix: Matrix) -> Array:
    """For each row, a power of two above the size of every entry."""
    sizes = np.abs(entries(matrix))
    if not isinstance(matrix, csr_array):
        return power_above(sizes.max(axis=1, initial=0.0))
    largest, filled = np.zeros(matrix.shape[0]), np.flatnonzero(np.diff(matrix.indptr))
    largest[filled] = np.maximum.reduceat(sizes, matrix.indptr[filled])
    return power_above(largest)


def sum_up(terms: Matrix) -> Array:
    """An upper bound of the sum of each row, even if each term was rounded twice.

    The terms are raised to whole multiples of a tiny unit, which are added in 64-bit integers.
    """
    unit = row_scales(terms) * 2.0 ** (int(terms.shape[1]).bit_length() - 62)
    multiples = entries(terms) / by_row(terms, unit)
    whole = multiples.astype(np.int64)
    # One unit covers the cut fraction, one any underflow, and the rest the term's own rounding.
    whole += (np.abs(whole) >> 51) + 2
    return up(np.asarray(with_entries(terms, whole).sum(axis=1), dtype=np.float64)) * unit


def limb_bits(terms: int) -> int:
    """The size of integers of which `terms` products add up to less than `2**52`."""
    return (52 - terms.bit_length()) // 2


def limbs(matrix: Matrix, scales: Array, bits: int) -> list[Matrix]:
    """Three integer matrices: the first digits, in base `2**bits`, of the rows over their scales.

    The first digit is at most `2**bits` in size, and the others half of that. What is left over
    is at most half of the last place.
    """
    rest, digits = entries(matrix) / by_row(matrix, scales), []
    for _ in range(3):
        rest *= 2.0**bits
        digits.append(np.rint(rest))
        rest -= digits[-1]
    return [with_entries(matrix, digit) for digit in digits]


def limb_product(left: list[Matrix], right: list[Matrix], bits: int) -> Matrix:
    """The product of two matrices with entries below 1, from their `limbs`.

    Each of the three sums below is of integers under `2**53`, so float64 holds every partial sum
    exactly. An entry of the result is off by at most `2**-53` of its size, plus `4 / 8**bits` for
    each of its terms: 1 for the digits left over, under 1 for the three products left out, and
    under 1 for joining the two lower sums.
    """
    high = left[0] @ right[0]
    middle = left[0] @ right[1] + left[1] @ right[0]
    low = left[0] @ right[2] + left[1] @ right[1] + left[2] @ right[0]
    return (high + (middle + low * 2.0**-bits) * 2.0**-bits) * 4.0**-bits
