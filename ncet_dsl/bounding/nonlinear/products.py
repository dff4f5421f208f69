"""Bounds of products and matrix products of two bounded values."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.nonlinear.planes import Box, Interval, roundoff, weighted_sum
from ncet_dsl.primitives.smooth import UNDERFLOW
from ncet_dsl.primitives.steps import Bilinear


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


class ProductRelaxation:
    """`x @ y` is its tangent plane at the centres, give or take `x`'s radius `@` `y`'s.

    For each term that is the mean of its two McCormick planes. The planes above and below are
    parallel, so substitution is two matrix products.
    """

    def __init__(self, step: Bilinear, left: Interval, right: Interval) -> None:
        self.step = step
        boxes = Box.around(*left), Box.around(*right)
        centres = step.matrices(*(box.centre for box in boxes))
        radii = step.matrices(*(box.radius for box in boxes))
        sizes = step.matrices(*(box.magnitude for box in boxes))
        self.centres = [np.nan_to_num(c, nan=0.0, posinf=0.0, neginf=0.0)[:, None] for c in centres]
        error = 4 * roundoff(step.size + step.inner) * (sizes[0] @ sizes[1]) + UNDERFLOW
        gap, at_centre = radii[0] @ radii[1] + error, centres[0] @ centres[1]
        self.above = (gap - at_centre).reshape(-1, step.size)
        self.below = (gap + at_centre).reshape(-1, step.size)
        reach = sum(np.nan_to_num(UNDERFLOW * box.magnitude, posinf=0).sum(axis=1) for box in boxes)
        self._underflow = np.reshape(reach + UNDERFLOW, (-1, 1))

    def backward(self, coefficients: Array) -> tuple[tuple[Array, ...], Array]:
        """The operands' coefficients and offset of an upper bound of `coefficients . value`."""
        step, (left, right) = self.step, self.centres
        shaped = coefficients.reshape(*coefficients.shape[:2], step.count, step.rows, step.columns)
        with np.errstate(all="ignore"):
            if step.rows == step.inner == step.columns == 1:
                pulled = shaped * right, shaped * left
            else:
                pulled = shaped @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ shaped
            rising = np.maximum(coefficients, 0.0)
            offset = weighted_sum(rising, self.above) + self._underflow
            offset = offset + weighted_sum(rising - coefficients, self.below)
        sizes = left[0].size, right[0].size
        flat = tuple(p.reshape(*p.shape[:2], size) for p, size in zip(pulled, sizes, strict=True))
        return flat, np.where(np.isfinite(offset), offset, np.inf)
