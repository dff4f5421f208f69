"""Intervals and relaxations of continuous piecewise-linear curves."""

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.intervals import finite_or
from ncet_dsl.bounding.regions import dot
from ncet_dsl.bounding.relaxations.base import Band, Relaxation
from ncet_dsl.bounding.relaxations.hull import HullRelaxation
from ncet_dsl.numerics.backends import Backend, alike, namespace
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.piecewise import PiecewiseCurve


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
        positive = weights.clip(0)
        # The slack is owed on |weights|, which is twice the positive part less the whole.
        offset = dot(positive, self.on_positive) - dot(weights, self.slack)
        if alpha is None:
            positive *= alike(self.excess, weights)
            positive += weights * alike(self.alpha, weights)
        else:
            negative = weights - positive
            negative *= alpha
            positive *= alike(self.chord, weights)
            positive += negative
        return (positive,), offset

    def forward(
        self, weights: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        (point,) = points
        above = alike(self.chord, point) * point + alike(self.intercept, point)[:, None]
        below = (alike(self.alpha, point) if alpha is None else alpha) * point
        gradient = weights.clip(None, 0)
        gradient *= point
        gradient *= alike(self.open, point)
        return namespace(point).where(weights > 0, above, below), gradient

    def on(self, backend: Backend) -> Relaxation:
        return self

    def band(self) -> Band:
        return Band(self.chord[:, 0], np.zeros_like(self.intercept), self.intercept + self.slack)


class PiecewiseRelaxation(HullRelaxation):
    """The hull of the curve at the ends of its interval and at the knots between them."""

    def __init__(
        self, curve: PiecewiseCurve, bounds: Interval, slack: Array, relative: float
    ) -> None:
        xs, ys, error = (np.moveaxis(part, 0, 1) for part in _corners(curve, *bounds))
        steepest = np.abs(curve.slopes).max(axis=0)
        owed = steepest * slack + (error + relative * np.abs(ys)).max(axis=1)
        super().__init__(xs, ys, steepest, owed)


def _corners(curve: PiecewiseCurve, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """The ends and the knots between them, the curve there, and a limit on its rounding.

    Each is `(knots + 2, boxes, size)`.
    """
    xs = np.stack([lower, *(np.clip(knot, lower, upper) for knot in curve.knots), upper])
    ys, error = np.zeros_like(xs), np.zeros_like(xs)
    for start, x0, y0, slope in zip(
        (-np.inf, *curve.knots), *curve.anchors, curve.slopes, strict=True
    ):
        rise = np.where(slope == 0, 0.0, slope * (xs - x0))
        rounding = np.where(slope == 0, 0.0, roundoff(2) * (np.abs(y0) + np.abs(rise)) + UNDERFLOW)
        ys, error = np.where(xs >= start, y0 + rise, ys), np.where(xs >= start, rounding, error)
    for knot, value in zip(curve.knots, curve.values, strict=True):
        ys, error = np.where(xs == knot, value, ys), np.where(xs == knot, 0.0, error)
    return xs, ys, error


def interval(curve: PiecewiseCurve, lower: Array, upper: Array) -> Interval:
    """The least and the greatest value on each interval."""
    if curve.is_relu:
        return np.maximum(lower, 0.0), np.maximum(upper, 0.0)
    _, ys, error = _corners(curve, lower, upper)
    # An infinite value has an infinite error, which must not spoil the other end.
    low = np.where(ys == np.inf, np.inf, ys - error).min(axis=0)
    high = np.where(ys == -np.inf, -np.inf, ys + error).max(axis=0)
    return finite_or(low, -np.inf), finite_or(high, np.inf)
