"""Elementwise intervals."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, as_array, read_only
from ncet_dsl.errors import InvalidBoundsError, NCETError


@dataclass(frozen=True, init=False, eq=False)
class Bounds:
    """Elementwise `lower <= value <= upper`, as read-only float64 arrays of one shape.

    The two ends broadcast against each other, and `lower, upper = bounds` unpacks them. They are
    checked where they are used, so that an error can name the input.
    """

    lower: Array
    upper: Array

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        try:
            ends = as_array(lower, "the lower bound"), as_array(upper, "the upper bound")
        except NCETError as error:
            raise InvalidBoundsError(str(error)) from error
        try:
            low, high = np.broadcast_arrays(*ends)
        except ValueError:
            raise InvalidBoundsError(
                f"the lower bound has shape {ends[0].shape} but the upper bound {ends[1].shape}"
            ) from None
        object.__setattr__(self, "lower", read_only(low))
        object.__setattr__(self, "upper", read_only(high))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of both ends."""
        return self.lower.shape

    @property
    def width(self) -> Array:
        """`upper - lower`."""
        return self.upper - self.lower

    def contains(self, value: ArrayLike) -> bool:
        """Whether every element of `value` lies within its interval."""
        array = as_array(value, "the value")
        return bool(np.all((self.lower <= array) & (array <= self.upper)))

    def __iter__(self) -> Iterator[Array]:
        return iter((self.lower, self.upper))
