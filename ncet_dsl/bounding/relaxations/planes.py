"""Planes that enclose a function of each group of elements, and substitution through them."""

from typing import NamedTuple

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.numerics.rounding import UNDERFLOW, UNIT_ROUNDOFF, roundoff

CENTRE = 0.5
"""The anchor of plain CROWN, as a share of an interval."""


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


class Sandwich(NamedTuple):
    """A plane above each element of a value, and one above its negation."""

    value: Side
    negation: Side
    magnitude: Array
    """A limit on each element's absolute value."""
    underflow: Array

    @classmethod
    def of(
        cls, box: Box, planes: tuple[Plane, Plane], limits: Interval, anchor: float
    ) -> "Sandwich":
        """From planes below and above. A useless one gives way to the element's own limit."""
        reach = np.where(np.isfinite(box.magnitude), box.magnitude, 0.0) + 1
        return cls(
            _side(box, planes[1], limits[1], anchor),
            _side(box, -planes[0], -limits[0], anchor),
            np.maximum(-limits[0], limits[1]).reshape(len(reach), -1),
            (UNDERFLOW * reach).sum(axis=(1, 2))[:, None],
        )

    def take(self, boxes: IndexArray) -> "Sandwich":
        """The planes of some of the boxes."""
        value, negation = (Side(side.slopes[boxes], side.offset[boxes]) for side in self[:2])
        return Sandwich(value, negation, self.magnitude[boxes], self.underflow[boxes])

    def backward(self, coefficients: Array) -> tuple[Array, Array]:
        """The slopes and offset of an upper bound of `coefficients . value`."""
        rising = np.maximum(coefficients, 0.0)
        falling = rising - coefficients
        slopes = _times(rising, self.value.slopes) + _times(falling, self.negation.slopes)
        offset = weighted_sum(rising, self.value.offset) + self.underflow
        offset = offset + weighted_sum(falling, self.negation.offset)
        return slopes, np.where(np.isfinite(offset), offset, np.inf)

    def at(self, coefficients: Array, points: Array) -> Array:
        """The value of the planes that `backward` uses, at `(boxes, rows, size)` points."""
        above, below = (
            _times(points, side.slopes.swapaxes(-1, -2)) + side.offset[:, None] for side in self[:2]
        )
        return np.where(coefficients >= 0, above, -below)


def _side(box: Box, plane: Plane, limit: Array, anchor: float) -> Side:
    # The offset also pays for the products and sums of `backward`, whatever the coefficients.
    error = roundoff(limit[0].size + limit.shape[-1])
    size = np.abs(plane.height) + dot(np.abs(plane.slopes), box.magnitude)
    offset = plane.height - dot(plane.slopes, box.centre) + 2 * error * size
    useful = np.isfinite(offset) & ((plane.height < limit) | (anchor != CENTRE))
    offset = np.where(useful, offset, limit + error * np.abs(limit))
    return Side(np.where(useful[..., None], plane.slopes, 0.0), offset.reshape(len(limit), -1))


def _times(vectors: Array, blocks: Array) -> Array:
    """`(boxes, rows, size)` vectors times each box's block-diagonal matrix."""
    boxes, groups, width, _ = blocks.shape
    if width == 1:
        return vectors * blocks.reshape(boxes, 1, groups)
    rows = vectors.shape[1]
    grouped = vectors.reshape(len(vectors), rows, groups, width).swapaxes(1, 2)
    product = (grouped @ blocks).swapaxes(1, 2)
    return product.reshape(len(product), rows, groups * width)
