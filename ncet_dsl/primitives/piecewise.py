"""Continuous piecewise-linear curves, applied elementwise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, BoolArray, IndexArray


@dataclass(frozen=True, eq=False)
class PiecewiseCurve:
    """One curve for all units, or one for each: the last axis has size 1 or the unit count.

    Knots and their values are exact. A slope between two knots is their quotient, rounded.
    Neighbouring knots may coincide, and neighbouring slopes may be equal.
    """

    knots: Array
    """`(k, units)`, not decreasing along axis 0, with `k >= 1`."""
    values: Array
    """`(k, units)`: the curve at each knot."""
    slopes: Array
    """`(k + 1, units)`: `slopes[j]` holds to the left of knot `j`."""

    @classmethod
    def through(
        cls, knots: ArrayLike, values: ArrayLike, left_slope: ArrayLike, right_slope: ArrayLike
    ) -> "PiecewiseCurve":
        """The curve through the points, going on with the given slopes beyond them."""
        count = len(knots)
        rows = [np.ravel(row) for row in (*knots, *values, left_slope, right_slope)]
        table = np.array(np.broadcast_arrays(*rows), dtype=np.float64)
        if (table == table[:, :1]).all():
            table = table[:, :1]
        xs, ys = table[:count], table[count:-2]
        run = np.diff(xs, axis=0)
        inner = np.diff(ys, axis=0) / np.where(run > 0, run, 1.0)
        return cls(xs, ys, np.concatenate([table[-2:-1], inner, table[-1:]]))

    @cached_property
    def is_relu(self) -> bool:
        """Whether every unit computes `max(x, 0)`."""
        at_origin = len(self.knots) == 1 and not self.knots.any() and not self.values.any()
        return bool(at_origin and (self.slopes == [[0.0], [1.0]]).all())

    @cached_property
    def anchors(self) -> tuple[Array, Array]:
        """`(k + 1, units)` twice: an exact point `(x, y)` on the line of each piece.

        It is the end that is nearer to zero, or the origin where the piece is `y = x`: measured
        from a far knot, as in `clamp(x, -1e30, 6)`, a small `x` would be lost to rounding.
        """
        xs, ys = (np.vstack([table[:1], table, table[-1:]]) for table in (self.knots, self.values))
        is_identity = (self.slopes == 1) & (xs == ys)[:-1] & (xs == ys)[1:]
        is_left = np.abs(xs[:-1]) <= np.abs(xs[1:])
        x, y = (np.where(is_identity, 0.0, np.where(is_left, t[:-1], t[1:])) for t in (xs, ys))
        return x, y

    @cached_property
    def slopes_after(self) -> Array:
        """`(k, units)`: the slope to the right of each knot, past any that coincide with it."""
        after = self.slopes[1:].copy()
        for j in range(len(after) - 2, -1, -1):
            after[j] = np.where(self.knots[j] == self.knots[j + 1], after[j + 1], after[j])
        return after

    @cached_property
    def _kinks(self) -> Array:
        """The knots at which the slope changes, with NaN for the others and for repeats."""
        first = np.diff(self.knots, axis=0, prepend=-np.inf) > 0
        return np.where(first & (self.slopes[:-1] != self.slopes_after), self.knots, np.nan)

    def kinks_within(self, lower: Array, upper: Array) -> BoolArray:
        """`(..., k, units)`: the knots strictly inside each interval at which the slope changes."""
        return (lower[..., None, :] < self._kinks) & (self._kinks < upper[..., None, :])

    def slopes_within(self, lower: Array, upper: Array) -> Array:
        """`(k + 1, units)`: the slope of each piece that meets a flat interval, and else zero."""
        outer = np.full_like(self.knots[:1], np.inf)
        starts, ends = np.vstack([-outer, self.knots]), np.vstack([self.knots, outer])
        return np.where((starts <= upper) & (ends >= lower), self.slopes, 0.0)

    def steepest_slope(self, lower: Array, upper: Array) -> Array:
        """The largest absolute slope of each unit's curve over its interval."""
        return np.asarray(np.abs(self.slopes_within(lower, upper)).max(axis=0))

    def branch_points(self, lower: Array, upper: Array) -> Array:
        """The middle one of the kinks inside each interval, or NaN if there is none."""
        inside = self.kinks_within(lower, upper)
        rank = inside.cumsum(axis=-2)
        middle = inside & (rank == (rank[..., -1:, :] + 1) // 2)
        return np.asarray(np.fmax.reduce(np.where(middle, self.knots, np.nan), axis=-2))

    def select(self, units: IndexArray) -> "PiecewiseCurve":
        """The curves of some of the units."""
        if self.knots.shape[1] == 1:
            return self
        return PiecewiseCurve(self.knots[:, units], self.values[:, units], self.slopes[:, units])

    def __call__(self, x: Array) -> Array:
        if self.is_relu:
            return np.maximum(x, 0.0)
        lines = (y0 + s * (x - x0) for x0, y0, s in zip(*self.anchors, self.slopes, strict=True))
        y = next(lines)
        for knot, line in zip(self.knots, lines, strict=True):
            y = np.where(x >= knot, line, y)
        return np.asarray(y)

    def derivative(self, x: Array) -> Array:
        """The slope at `x`, taken from the left at a knot."""
        if self.is_relu:
            return (x > 0).astype(np.float64)
        result = np.broadcast_to(self.slopes[0], x.shape)
        for knot, slope in zip(self.knots, self.slopes[1:], strict=True):
            result = np.where(x > knot, slope, result)
        return result


RELU = PiecewiseCurve.through([0.0], [0.0], 0.0, 1.0)
