"""What every primitive declares about itself."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval


class PrimitiveBase(ABC):
    """A function from flat vectors to a flat vector.

    Values are `(batch, size)`. Bounds are `(lower, upper)` pairs whose last axis runs over the
    elements, after any number of axes over boxes.
    """

    has_exact_milp: ClassVar[bool]
    """Whether a MILP can state the primitive exactly. There is no default."""

    @abstractmethod
    def evaluate(self, *values: Array) -> Array:
        """The result, from the value of each operand."""

    @abstractmethod
    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        """The gradient in each operand, from the gradient in the result."""

    @abstractmethod
    def unstable(self, *bounds: Interval) -> BoolArray:
        """The elements of the result that are not affine within the bounds of the operands."""

    @abstractmethod
    def branch_points(self, operand: int, lower: Array, upper: Array) -> Array:
        """Where to split each element of an operand, which is given by its position, 0 or 1.

        A point is NaN where no split of that element would tighten the primitive's relaxation.
        """


def strictly_inside(points: Array, lower: Array, upper: Array) -> Array:
    """The points that split their interval in two smaller ones, and NaN for the others."""
    return np.where((lower < points) & (points < upper), points, np.nan)


def midpoints(lower: Array, upper: Array) -> Array:
    """The middle of each interval, or NaN if it is unbounded or too short to split."""
    with np.errstate(invalid="ignore"):
        return strictly_inside(lower / 2 + upper / 2, lower, upper)
