"""The relaxation of a curve that lies within the convex hull of a few points."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.regions import dot
from ncet_dsl.bounding.relaxations.base import Band, Relaxation
from ncet_dsl.numerics.rounding import roundoff


class HullRelaxation(Relaxation):
    """Lines that touch the hull of some points, turning about the corner furthest from its chord.

    For any slope the intercept is the largest over the points, so no slope can be wrong.

    Args:
        xs: `(boxes, points, size)`. The first point is the leftmost, and the last the rightmost.
        ys: The heights of the points.
        steepest: A limit on the slope of any line.
        slack: `(boxes, size)`: what is owed for rounding, for each unit of coefficient.
    """

    alpha: Array

    def __init__(self, xs: Array, ys: Array, steepest: Array, slack: Array) -> None:
        width = xs[:, -1] - xs[:, 0]
        chord = np.where(width > 0, (ys[:, -1] - ys[:, 0]) / width, 0.0)
        self.xs, self.ys = xs[:, :, None], ys[:, :, None]
        self.above = np.clip(_turning_slopes(xs, ys, chord), -steepest, steepest)
        self.below = np.clip(-_turning_slopes(xs, -ys, -chord), -steepest, steepest)
        # Lie along the longer side of the corner, as CROWN does for a ReLU.
        self.alpha = np.zeros_like(chord)[:, None]
        self.slack = slack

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

    def band(self) -> Band:
        xs, ys = self.xs[:, :, 0], self.ys[:, :, 0]
        slope = np.nan_to_num((ys[:, -1] - ys[:, 0]) / (xs[:, -1] - xs[:, 0]), posinf=0, neginf=0)
        gaps = ys - slope[:, None] * xs
        slack = self.slack + roundoff(0) * (np.abs(ys) + np.abs(slope[:, None] * xs)).max(axis=1)
        return Band(slope, gaps.min(axis=1) - slack, gaps.max(axis=1) + slack)


def _turning_slopes(xs: Array, ys: Array, chord: Array) -> Array:
    """`(boxes, 2, size)`: the upper hull's slopes at its middle, the longer side's first."""
    middle = 0.5 * xs[:, :1] + 0.5 * xs[:, -1:]
    top = (ys - chord[:, None] * xs).argmax(axis=1)[:, None]
    pivot, height = np.take_along_axis(xs, top, axis=1), np.take_along_axis(ys, top, axis=1)
    quotients = (ys - height) / (xs - pivot)
    left = np.where(xs < pivot, quotients, np.inf).min(axis=1)
    right = np.where(xs > pivot, quotients, -np.inf).max(axis=1)
    # A corner at an end of the interval has one side only.
    left = np.where(np.isfinite(left), left, np.where(np.isfinite(right), right, chord))
    right = np.where(np.isfinite(right), right, left)
    return np.where(pivot >= middle, np.stack([left, right], 1), np.stack([right, left], 1))
