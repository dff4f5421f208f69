"""Sets of flat inputs, as the bounds see them: a box, and the maximum of a linear function."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.intervals import UNDERFLOW, magnitude, roundoff


def dot(coefficients: Array, vectors: Array) -> Array:
    """`(boxes, rows, size)` times `(boxes, size)`, giving `(boxes, rows)`."""
    return np.asarray((coefficients @ vectors[:, :, None])[:, :, 0])


@dataclass(frozen=True, eq=False)
class Region:
    """A batch of finite boxes, `(boxes, size)`. Subclasses are smaller sets within one box."""

    lower: Array
    upper: Array

    @cached_property
    def _centre_and_radius(self) -> tuple[Array, Array]:
        centre = 0.5 * self.lower + 0.5 * self.upper
        error = roundoff(self.lower.shape[1]) * magnitude(self.lower, self.upper) + UNDERFLOW
        return centre, (self.upper - centre) + error

    def maximum(self, slopes: Array) -> Array:
        """An upper bound of `slopes . x` for `(boxes, rows, size)` slopes, rounding included."""
        centre, radius = self._centre_and_radius
        return dot(slopes, centre) + dot(np.abs(slopes), radius) + UNDERFLOW

    def maximizer(self, slopes: Array) -> Array:
        """Where the maximum is attained, nearly. It guides optimisation and proves nothing."""
        centre, radius = self._centre_and_radius
        return centre[:, None] + np.sign(slopes) * radius[:, None]

    def take(self, boxes: IndexArray) -> "Region":
        """Some of the boxes."""
        return Region(self.lower[boxes], self.upper[boxes])
