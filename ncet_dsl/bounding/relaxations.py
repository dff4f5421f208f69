"""Linear upper bounds of `coefficients . value` for the steps that are not affine.

Coefficients are `(boxes, rows, size)`. Each relaxation has a number from 0 to 1 to choose for
each row and unit, the *alpha* of alpha-CROWN; every choice is sound. A relaxation is told the
`slack` that the backward pass owes for each unit of coefficient that it puts on an operand.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding import nonlinear
from ncet_dsl.bounding.intervals import Interval, corners
from ncet_dsl.bounding.regions import dot
from ncet_dsl.primitives.piecewise import PiecewiseCurve


class Relaxation(ABC):
    """The relaxation of one step. Its array attributes all have the boxes as their first axis."""

    alpha: Array | None = None
    """CROWN's choice, `(boxes, 1, size)`, or None if there is nothing to choose."""

    @abstractmethod
    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        """The operands' coefficients and a `(boxes, rows)` offset, with all rounding paid."""

    @abstractmethod
    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        """The relaxed value at the operands' points, and the bound's gradient in `alpha`."""

    def take(self, boxes: IndexArray) -> Self:
        """The relaxation on some of the boxes."""
        part = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(part, name, value[boxes])
        return part


class ReluRelaxation(Relaxation):
    """The chord above, and a line of slope alpha through the origin below."""

    alpha: Array

    def __init__(self, bounds: Interval, slack: Array) -> None:
        lower, upper = bounds
        below, above = np.minimum(lower, 0.0), np.maximum(upper, 0.0)
        width = above - below
        chord = above / np.where(width > 0, width, 1.0)
        # Taken at both ends, the intercept is sound whatever became of the slope.
        self.intercept = np.maximum(-chord * below, above - chord * above)
        self.chord = chord[:, None]
        self.alpha = (above > -below).astype(np.float64)[:, None]
        self.open = ((below < 0) & (above > 0))[:, None]
        self.excess = self.chord - self.alpha
        self.slack = np.where(upper > 0, slack, 0.0)
        self.on_positive = self.intercept + 2 * self.slack

    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        positive = np.maximum(weights, 0.0)
        # The slack is owed on |weights|, which is twice the positive part less the whole.
        offset = dot(positive, self.on_positive) - dot(weights, self.slack)
        if alpha is None:
            positive *= self.excess
            positive += weights * self.alpha
        else:
            negative = weights - positive
            negative *= alpha
            positive *= self.chord
            positive += negative
        return (positive,), offset

    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        (point,) = points
        above = self.chord * point + self.intercept[:, None]
        below = (self.alpha if alpha is None else alpha) * point
        gradient = np.minimum(weights, 0.0)
        gradient *= point
        gradient *= self.open
        return np.where(weights > 0, above, below), gradient


class CurveRelaxation(Relaxation):
    """Lines that touch a piecewise-linear curve, turning about a corner of its convex hull.

    For any slope the intercept is the largest over the corners, so no slope can be wrong.
    """

    alpha: Array

    def __init__(
        self, curve: PiecewiseCurve, bounds: Interval, slack: Array, relative: float
    ) -> None:
        xs, ys, error = (np.moveaxis(part, 0, 1) for part in corners(curve, *bounds))
        width = xs[:, -1] - xs[:, 0]
        chord = np.where(width > 0, (ys[:, -1] - ys[:, 0]) / width, 0.0)
        steepest = np.abs(curve.slopes).max(axis=0)
        self.xs, self.ys = xs[:, :, None], ys[:, :, None]
        self.above = np.clip(_turning_slopes(xs, ys, chord), -steepest, steepest)
        self.below = np.clip(-_turning_slopes(xs, -ys, -chord), -steepest, steepest)
        # Lie along the longer side of the corner, as CROWN does for a ReLU.
        self.alpha = np.zeros_like(chord)[:, None]
        self.slack = steepest * slack + (error + relative * np.abs(ys)).max(axis=1)

    def _slopes(self, weights: Array, alpha: Array | None) -> tuple[Array, Array]:
        start = np.where(weights > 0, self.above[:, :1], self.below[:, :1])
        turn = np.where(weights > 0, self.above[:, 1:], self.below[:, 1:]) - start
        return (start if alpha is None else start + alpha * turn), turn

    def _intercepts(self, weights: Array, slopes: Array) -> Array:
        highest = np.full(weights.shape, -np.inf)
        for corner in range(self.xs.shape[1]):
            gap = self.ys[:, corner] - slopes * self.xs[:, corner]
            highest = np.maximum(highest, weights * gap)
        return highest

    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        slopes, _ = self._slopes(weights, alpha)
        offset = self._intercepts(weights, slopes).sum(axis=2) + dot(np.abs(weights), self.slack)
        return (weights * slopes,), offset

    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        slopes, turn = self._slopes(weights, alpha)
        side = np.where(weights > 0, 1.0, -1.0)
        halfway, _ = self._slopes(weights, np.array(0.5))
        gaps = side[:, None] * (self.ys - halfway[:, None] * self.xs)
        pivot = np.take_along_axis(self.xs, gaps.argmax(axis=1)[:, None], axis=1)[:, 0]
        value = slopes * points[0] + side * self._intercepts(side, slopes)
        return value, weights * turn * (points[0] - pivot)


def _turning_slopes(xs: Array, ys: Array, chord: Array) -> Array:
    """`(boxes, 2, size)`: the upper hull's slopes at its middle, the longer side's first."""
    middle = 0.5 * xs[:, :1] + 0.5 * xs[:, -1:]
    top = (ys - chord[:, None] * xs).argmax(axis=1)[:, None]
    pivot, height = np.take_along_axis(xs, top, axis=1), np.take_along_axis(ys, top, axis=1)
    quotients = (ys - height) / (xs - pivot)
    left = np.where(xs < pivot, quotients, np.inf).min(axis=1)
    right = np.where(xs > pivot, quotients, -np.inf).max(axis=1)
    inside = np.isfinite(left) & np.isfinite(right)
    left, right = np.where(inside, left, chord), np.where(inside, right, chord)
    return np.where(pivot >= middle, np.stack([left, right], 1), np.stack([right, left], 1))


class NonlinearRelaxation(Relaxation):
    """The planes of a smooth, bilinear or rowwise step, with the operands' slack paid."""

    def __init__(self, planes: nonlinear.Relaxation, slacks: Sequence[Array]) -> None:
        self.planes, self.slacks, self.alpha = planes, slacks, planes.alpha

    def backward(self, weights: Array, alpha: Array | None) -> tuple[tuple[Array, ...], Array]:
        parts, offset = self.planes.backward(weights, alpha)
        owed = sum(dot(np.abs(part), slack) for part, slack in zip(parts, self.slacks, strict=True))
        return parts, offset + owed

    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        return self.planes.forward(weights, alpha, *points)

    def take(self, boxes: IndexArray) -> Self:
        return type(self)(self.planes.take(boxes), [slack[boxes] for slack in self.slacks])
