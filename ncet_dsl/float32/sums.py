"""The float32 error of sums of products, in any order and however neighbouring steps are fused.

A term that meets `n` roundings is off by at most `(1 + u)**n - 1` of its size. In any order of
summation a term meets fewer additions than there are terms. Arrays are `(boxes, size)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.float32.coverage import FLOAT32, TINY
from ncet_dsl.primitives.maps import Dense, Diagonal, Identity, LinearMap, Sparse


def relative_error(roundings: Array | float) -> Array:
    """The most that so many roundings change a number by, relative to its size."""
    return np.asarray(np.expm1(roundings * FLOAT32.unit_roundoff))


@dataclass(frozen=True, eq=False)
class Terms:
    """A value multiplied out, as a sum of products of constants and of earlier float32 values.

    Attributes:
        size: The sum of the terms' absolute values.
        gain: At least 1, and a bound on any product of some of a term's factors.
        count: How many terms each element has.
        scalings: The most roundings of one term, apart from additions.
        charged: How much error the steps so far already allow for.
    """

    size: Array
    gain: float
    count: Array
    scalings: int
    charged: Array

    @classmethod
    def stored(cls, size: Array) -> "Terms":
        """A value that is computed on its own, and is at most `size`."""
        return cls(size, float(size.max(initial=1.0)), np.ones(size.shape[1]), 0, 0 * size)

    @property
    def peak(self) -> float:
        """A bound on every number that comes up on the way."""
        count = float(self.count.max(initial=1.0))
        return self.gain * count * float(1 + relative_error(count + self.scalings))

    @property
    def error(self) -> Array:
        """How far any float32 evaluation can be from the exact sum.

        It counts one rounding to spare, for a fused multiply-add that takes a product unrounded.
        """
        flushed = 4 * TINY * (self.scalings + 2) * self.peak
        return np.asarray(relative_error(self.count + self.scalings) * self.size + flushed)


def summed(
    maps: Sequence[LinearMap], operands: Sequence[Terms], offset: Array, scalings: int
) -> Terms:
    """The terms of `sum(map @ operand)` and of an offset whose size is `offset`."""
    size, count, charged = offset[None], (offset > 0) * 1.0, np.zeros((1, len(offset)))
    gain = float(offset.max(initial=1.0))
    for linear, terms in zip(maps, operands, strict=True):
        absolute = linear.absolute
        size = size + absolute.apply(terms.size)
        if isinstance(linear, Identity | Diagonal):
            count = count + terms.count
        else:
            count = count + _nonzeros(linear) * terms.count.max(initial=1.0)
        if linear.fan_in == 1:
            charged = charged + absolute.apply(terms.charged)
        largest = absolute.apply(np.ones((1, linear.shape[1]))).max(initial=1.0)
        gain = max(gain, terms.gain * float(largest))
    earlier = max((terms.scalings for terms in operands), default=0)
    return Terms(size, gain, count, earlier + scalings, charged)


def _nonzeros(linear: LinearMap) -> Array | float:
    """At least the number of terms in each row. Adding a zero rounds nothing."""
    if isinstance(linear, Sparse):
        return np.diff(linear.matrix.indptr).astype(np.float64)
    if isinstance(linear, Dense):
        rows = np.count_nonzero(linear.matrix, axis=1).astype(np.float64)
        return np.tile(np.repeat(rows, linear.inner), linear.outer)
    return float(linear.fan_in)
