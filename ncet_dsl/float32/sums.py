"""The float32 error of sums of products, in any order and however neighbouring steps are fused.

A term that meets `n` roundings is off by at most `(1 + u)**n - 1` of its size. Any order of
summation has one addition fewer than there are terms, and each errs by `u` of a sum of some of
them. Arrays are `(boxes, size)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.float32.coverage import FLOAT32, TINY
from ncet_dsl.primitives.convolution import Convolution
from ncet_dsl.primitives.maps import Dense, Diagonal, Identity, LinearMap, Sparse


def relative_error(roundings: Array | float) -> Array:
    """The most that so many roundings change a number by, relative to its size."""
    return np.asarray(np.expm1(roundings * FLOAT32.unit_roundoff))


@dataclass(frozen=True, eq=False)
class Terms:
    """A value multiplied out, as a sum of products of constants and of earlier float32 values.

    Attributes:
        size: The sum of the terms' absolute values.
        lower: No sum of some of the terms is below this, so it is at most zero.
        upper: No such sum is above this.
        gain: At least 1, and a bound on any product of some of a term's factors.
        count: How many terms of each element can be other than zero. Adding zero rounds nothing.
        scalings: The most roundings of one term, apart from additions.
        charged: How much error the steps so far already allow for.
    """

    size: Array
    lower: Array
    upper: Array
    gain: float
    count: Array
    scalings: int
    charged: Array

    @classmethod
    def stored(cls, lower: Array, upper: Array) -> "Terms":
        """A value that is computed on its own, and lies within these bounds."""
        size, ends = magnitude(lower, upper), (np.minimum(lower, 0), np.maximum(upper, 0))
        return cls(size, *ends, float(size.max(initial=1.0)), (size != 0) * 1.0, 0, 0 * size)

    def widened(self, other: "Terms") -> "Terms":
        """These terms, with sizes that also cover those of another way to compute the value."""
        return replace(
            self,
            size=np.maximum(self.size, other.size),
            lower=np.minimum(self.lower, other.lower),
            upper=np.maximum(self.upper, other.upper),
            gain=max(self.gain, other.gain),
            count=np.maximum(self.count, other.count),
        )

    @property
    def peak(self) -> float:
        """A bound on every number that comes up on the way."""
        count = float(self.count.max(initial=1.0))
        return self.gain * count * float(1 + relative_error(count + self.scalings))

    @property
    def error(self) -> Array:
        """How far any float32 evaluation can be from the exact sum."""
        scaled = relative_error(self.scalings) * self.size
        added = relative_error(np.maximum(self.count - 1, 0)) * magnitude(self.lower, self.upper)
        flushed = 4 * TINY * (self.scalings + 2) * self.peak
        growth = 1 + relative_error(self.count + self.scalings)
        return np.asarray(growth * (scaled + added) + flushed)


def summed(
    maps: Sequence[LinearMap], operands: Sequence[Terms], offset: Terms, scalings: int
) -> Terms:
    """The terms of `sum(map @ operand) + offset`, where each is rounded so many more times."""
    size, lower, upper, gain = offset.size, offset.lower, offset.upper, offset.gain
    count, charged = offset.count, offset.charged
    for linear, terms in zip(maps, operands, strict=True):
        absolute = linear.absolute
        size = size + absolute.apply(terms.size)
        centre = linear.apply(terms.upper / 2 + terms.lower / 2)
        radius = absolute.apply(terms.upper / 2 - terms.lower / 2)
        lower, upper = lower + centre - radius, upper + centre + radius
        count = count + _counts(linear, terms.count)
        if linear.fan_in == 1:
            charged = charged + absolute.apply(terms.charged)
        largest = absolute.apply(np.ones((1, linear.shape[1]))).max(initial=1.0)
        gain = max(gain, terms.gain * float(largest))
    earlier = max((terms.scalings for terms in operands), default=0)
    return Terms(size, lower, upper, gain, count, earlier + scalings, charged)


def _counts(linear: LinearMap, counts: Array) -> Array:
    """At least the number of terms in each row, from those in each column."""
    match linear:
        case Identity() | Diagonal():
            return counts
        case Sparse():
            return Sparse(abs(linear.matrix).sign()).apply(counts)
        case Dense():
            return Dense((linear.matrix != 0) * 1.0, linear.outer, linear.inner).apply(counts)
        case Convolution():
            ones = (linear.weight != 0) * 1.0
            return Convolution(ones, linear.sliding, linear.groups, linear.copies).apply(counts)
    return np.full((len(counts), linear.shape[0]), linear.fan_in * counts.max(initial=0.0))
