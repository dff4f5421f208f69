"""The floating-point formats that a source model can compute in."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray


@dataclass(frozen=True)
class FloatFormat:
    """A binary format with `bits` of significand, whose numbers are below `2 ** max_exponent`."""

    name: str
    bits: int
    max_exponent: int

    @property
    def unit_roundoff(self) -> float:
        """The largest relative error of one operation."""
        return 2.0**-self.bits

    @property
    def largest(self) -> float:
        """The largest finite number."""
        return 2.0 ** (self.max_exponent - 1) * (2 - 2 * self.unit_roundoff)

    @property
    def smallest_normal(self) -> float:
        """The smallest positive number that has every bit of significand."""
        return 2.0 ** (2 - self.max_exponent)

    def rounded(self, values: Array) -> Array:
        """The nearest numbers of this format, with underflow to zero and overflow to infinity."""
        spacing = np.maximum(np.frexp(values)[1], 3 - self.max_exponent) - self.bits
        with np.errstate(over="ignore"):
            nearest = np.ldexp(np.round(np.ldexp(values, -spacing)), spacing)
        return np.where(np.abs(nearest) > self.largest, np.copysign(np.inf, values), nearest)

    def neighbours(self, numbers: Array, *, upwards: BoolArray) -> Array:
        """The next number of this format above or below each of some of its numbers."""
        smallest = 2.0 ** (3 - self.max_exponent - self.bits)
        step = np.maximum(1.25 * self.unit_roundoff * np.abs(numbers), smallest)
        return self.rounded(numbers + np.where(upwards, step, -step))


FLOAT_FORMATS = {
    "float64": FloatFormat("float64", 53, 1024),
    "float32": FloatFormat("float32", 24, 128),
    "float16": FloatFormat("float16", 11, 16),
    "bfloat16": FloatFormat("bfloat16", 8, 128),
}
"""By the names that `Graph.source_dtype` takes."""


def coarsest(*names: str) -> str:
    """The name of the format with the fewest bits, or float64 among none."""
    return min(names, key=lambda name: FLOAT_FORMATS[name].bits, default="float64")
