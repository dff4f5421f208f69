"""Bounds of products and matrix products of two bounded values."""

from collections.abc import Sequence
from math import prod
from typing import Self

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.bounding.relaxations.base import Relaxation
from ncet_dsl.bounding.relaxations.planes import Box, weighted_sum
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.steps import Bilinear

MOST_TUNED_TERMS = 2**17
"""A product with more terms keeps CROWN's planes under alpha-CROWN."""


def interval(step: Bilinear, left: Interval, right: Interval) -> Interval:
    """The sum of each term's exact range, which its four corners span."""
    lows, highs = step.matrices(left[0], right[0]), step.matrices(left[1], right[1])
    lower = upper = lower_size = upper_size = np.zeros(())
    for k in range(step.inner):
        corners = np.array(
            [
                _product(first[0][..., k, None], second[1][..., None, k, :])
                for first in (lows, highs)
                for second in (lows, highs)
            ]
        )
        least, greatest = corners.min(axis=0), corners.max(axis=0)
        lower, lower_size = lower + least, lower_size + np.abs(least)
        upper, upper_size = upper + greatest, upper_size + np.abs(greatest)
    error = roundoff(step.inner)
    lower = np.fmax(lower - (error * lower_size + UNDERFLOW), -np.inf)
    upper = np.fmin(upper + (error * upper_size + UNDERFLOW), np.inf)
    return lower.reshape(-1, step.size), upper.reshape(-1, step.size)


def _product(first: Array, second: Array) -> Array:
    """An infinite end stands for large real numbers, so zero times it is zero."""
    product = first * second
    return np.where(np.isnan(product), 0.0, product)


class ProductRelaxation(Relaxation):
    """With `x = a + dx`, `y = b + dy` and radii `r`, `s`, each term is `a b + b dx + a dy + dx dy`.

    For any tilt `t` from -1 to 1, `dx dy <= r s + t (r dy - s dx)`, and likewise below. The ends
    are McCormick's planes. CROWN takes `t = 0`, where substitution is two matrix products, and
    alpha-CROWN tilts each term. Operands are `(boxes, 1, count, rows, columns)`.
    """

    def __init__(
        self, step: Bilinear, operands: Sequence[Interval], slacks: Sequence[Array]
    ) -> None:
        boxes = [Box.around(*bounds) for bounds in operands]
        centres, radii = (step.matrices(*parts) for parts in zip(*boxes, strict=True))
        sizes = step.matrices(*(box.magnitude for box in boxes))
        error = 8 * roundoff(step.size + step.inner) * (sizes[0] @ sizes[1]) + UNDERFLOW
        gap, at_centre = radii[0] @ radii[1] + error, centres[0] @ centres[1]
        x, y = (
            Box(*(np.where(np.isfinite(size), part, 0.0)[:, None] for part in parts))
            for size, *parts in zip(sizes, centres, radii, strict=True)
        )
        reach = sum((UNDERFLOW * (box.magnitude + 1)).sum(axis=(2, 3, 4)) for box in (x, y))
        self.step, self.left, self.right, self.underflow = step, x, y, np.asarray(reach)
        self.above, self.below = ((gap + s * at_centre).reshape(-1, step.size) for s in (-1, 1))
        self.left_slack, self.right_slack = slacks
        if (terms := step.size * step.inner) <= MOST_TUNED_TERMS:
            self.alpha = np.broadcast_to(0.5, (len(self.above), 1, terms))

    def take(self, boxes: IndexArray) -> Self:
        part = super().take(boxes)
        part.left, part.right = (
            Box(box.centre[boxes], box.radius[boxes]) for box in (self.left, self.right)
        )
        return part

    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        x, y, shaped = self.left, self.right, self._shaped(weights)
        with np.errstate(all="ignore"):
            on_x, on_y = (
                _matmul(shaped, y.centre.swapaxes(-1, -2)),
                _matmul(x.centre.swapaxes(-1, -2), shaped),
            )
            rising = np.maximum(weights, 0.0)
            offset = weighted_sum(rising, self.above) + self.underflow
            offset = offset + weighted_sum(rising - weights, self.below)
            if alpha is not None:
                tilt = self._tilt(alpha)
                more_x = -np.einsum("...ikj,...ij,...kj->...ik", tilt, np.abs(shaped), y.radius)
                more_y = np.einsum("...ikj,...ij,...ik->...kj", tilt, shaped, x.radius)
                on_x, on_y = on_x + more_x, on_y + more_y
                for more, box in ((more_x, x), (more_y, y)):
                    offset = offset - (more * box.centre).sum(axis=(2, 3, 4))
            flat = tuple(on.reshape(*on.shape[:2], prod(on.shape[2:])) for on in (on_x, on_y))
            for part, slack in zip(flat, (self.left_slack, self.right_slack), strict=True):
                offset = offset + weighted_sum(np.abs(part), slack)
        return flat, np.where(np.isfinite(offset), offset, np.inf)

    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        x, y, shaped = self.left, self.right, self._shaped(weights)
        dx, dy = (
            point.reshape(*point.shape[:2], *box.centre.shape[2:]) - box.centre
            for point, box in zip(points, (x, y), strict=True)
        )
        side = np.sign(shaped)
        value = _matmul(x.centre + dx, y.centre) + _matmul(x.centre, dy)
        value = value + side * _matmul(x.radius, y.radius)
        if self.alpha is None:
            return value.reshape(weights.shape), None
        lever = x.radius[..., None] * dy[..., None, :, :]
        lever = lever - side[..., None, :] * dx[..., None] * y.radius[..., None, :, :]
        if alpha is not None:
            value = value + (self._tilt(alpha) * lever).sum(axis=-2)
        gradient = 2 * shaped[..., None, :] * lever
        return value.reshape(weights.shape), gradient.reshape(*gradient.shape[:2], -1)

    def _shaped(self, weights: Array) -> Array:
        step = self.step
        return weights.reshape(*weights.shape[:2], step.count, step.rows, step.columns)

    def _tilt(self, alpha: Array) -> Array:
        sizes = self.step.count, self.step.rows, self.step.inner, self.step.columns
        return (2 * alpha - 1).reshape(*alpha.shape[:2], *sizes)


def _matmul(first: Array, second: Array) -> Array:
    return first * second if first.shape[-1] == 1 else first @ second
