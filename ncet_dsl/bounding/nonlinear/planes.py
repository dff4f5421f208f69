"""Planes that enclose a function of each group of elements, and substitution through them."""

from typing import NamedTuple, TypeAlias

import numpy as np

from ncet_dsl.arrays import UNIT_ROUNDOFF, Array
from ncet_dsl.primitives.smooth import UNDERFLOW

Interval: TypeAlias = tuple[Array, Array]


def roundoff(terms: int) -> float:
    """A relative error that covers a sum of `terms` terms and a few more operations."""
    return 2 * (terms + 8) * UNIT_ROUNDOFF


class Box(NamedTuple):
    """Every point within `radius` of `centre`."""

    centre: Array
    radius: Array

    @classmethod
    def around(cls, lower: Array, upper: Array) -> "Box":
        """A box that holds the intervals."""
        centre = lower / 2 + upper / 2
        return cls(centre, np.maximum(upper - centre, centre - lower) * (1 + 4 * UNIT_ROUNDOFF))

    @property
    def magnitude(self) -> Array:
        return np.abs(self.centre) + self.radius


class Plane(NamedTuple):
    """`height + slopes . (x - centre)` over a box. `slopes` has one more axis, that of `x`."""

    slopes: Array
    height: Array

    def __neg__(self) -> "Plane":
        return Plane(-self.slopes, -self.height)


def dot(slopes: Array, vectors: Array) -> Array:
    """`(..., m, n)` matrices times `(..., n)` vectors."""
    return np.asarray(np.einsum("...ij,...j->...i", slopes, vectors))


def weighted_sum(weights: Array, values: Array) -> Array:
    """`(boxes, rows, n)` weights of at least 0 times `(boxes, n)` values, which may be +inf."""
    infinite = ~np.isfinite(values)
    if not infinite.any():
        return (weights @ values[..., None])[..., 0]
    total = weighted_sum(weights, np.where(infinite, 0.0, values))
    return np.where(((weights > 0) & infinite[:, None]).any(axis=2), np.inf, total)


class Side(NamedTuple):
    """`slopes @ x + offset` for each group: `(boxes, groups, n, n)` and `(boxes, size)`."""

    slopes: Array
    offset: Array


class Sandwich:
    """A plane above each element of a value, and one above its negation.

    A plane that is worse than the element's limit at the centre of the box gives way to that limit.
    """

    def __init__(self, box: Box, below: Plane, above: Plane, limits: Interval) -> None:
        self.value = _side(box, above, limits[1])
        self.negation = _side(box, -below, -limits[0])
        reach = np.where(np.isfinite(box.magnitude), box.magnitude, 0.0) + 1
        self._underflow = (UNDERFLOW * reach).sum(axis=(1, 2))[:, None]

    def backward(self, coefficients: Array) -> tuple[tuple[Array, ...], Array]:
        """The operand's coefficients and the offset of an upper bound of `coefficients . value`."""
        with np.errstate(all="ignore"):
            rising = np.maximum(coefficients, 0.0)
            falling = rising - coefficients
            slopes = _pulled(rising, self.value) + _pulled(falling, self.negation)
            offset = weighted_sum(rising, self.value.offset) + self._underflow
            offset = offset + weighted_sum(falling, self.negation.offset)
            return (slopes,), np.where(np.isfinite(offset), offset, np.inf)


def _side(box: Box, plane: Plane, limit: Array) -> Side:
    # The offset also pays for the products and sums of `backward`, whatever the coefficients.
    error = roundoff(limit[0].size + limit.shape[-1])
    size = np.abs(plane.height) + dot(np.abs(plane.slopes), box.magnitude)
    offset = plane.height - dot(plane.slopes, box.centre) + 2 * error * size
    useful = np.isfinite(offset) & (plane.height < limit)
    offset = np.where(useful, offset, limit + error * np.abs(limit))
    return Side(np.where(useful[..., None], plane.slopes, 0.0), offset.reshape(len(limit), -1))


def _pulled(weights: Array, side: Side) -> Array:
    boxes, groups, width, _ = side.slopes.shape
    if width == 1:
        return weights * side.slopes.reshape(boxes, 1, groups)
    rows = weights.shape[1]
    grouped = weights.reshape(len(weights), rows, groups, width).swapaxes(1, 2)
    pulled = (grouped @ side.slopes).swapaxes(1, 2)
    return pulled.reshape(len(pulled), rows, groups * width)
