"""Intervals and enclosing lines of any smooth curve, from the geometry that it declares.

A slope is only ever a guess. Its line is then lifted until it provably clears the curve: a convex
piece lies under its chord, and a concave piece under each of its tangents.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.bounding.relaxations.base import Band
from ncet_dsl.bounding.relaxations.blending import BlendedRelaxation
from ncet_dsl.bounding.relaxations.planes import CENTRE, Box, Plane, Sandwich
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.smooth import SmoothCurve

_LARGEST = np.finfo(np.float64).max
_GRID = np.array([0.002, 0.05, *np.linspace(0.125, 1.0, 8)])[:, None]
"""Where chords are tried, as shares of each side. The short steps find a peak near the anchor."""
_ROUNDING_BELOW_ZERO = 2.0**-40
"""A sum of squares has a lower bound this far below zero, relatively, from rounding alone."""
_LARGEST_FORGIVEN = 2.0**20
"""A higher upper bound excuses no more, or a wide interval could hide a real negative."""


class SmoothRelaxation(BlendedRelaxation):
    """A line above and a line below the curve. Alpha moves the point where they are closest."""

    def __init__(self, curve: SmoothCurve, bounds: Interval, slack: Array) -> None:
        super().__init__(partial(sandwich, curve, *bounds), slack)
        self._lower, self._upper = bounds

    def band(self) -> Band:
        above, below = self._central.value, self._central.negation
        steep, shallow = (side.slopes.reshape(self._lower.shape) for side in (above, below))
        slope, ends = steep / 2 - shallow / 2, np.stack([self._lower, self._upper])
        sizes = (np.abs(steep) + np.abs(shallow)) * np.abs(ends).max(axis=0)
        slack = roundoff(0) * (sizes + np.abs(above.offset) + np.abs(below.offset))
        upper = above.offset + ((steep - slope) * ends).max(axis=0) + slack
        return Band(slope, -below.offset - ((shallow + slope) * ends).max(axis=0) - slack, upper)


def check_domain(curve: SmoothCurve, origin: Origin, lower: Array, upper: Array) -> None:
    """Refuse intervals on which the curve is not defined."""
    if curve.domain == "x real":
        return
    outside = {
        "x > 0": lower <= 0,
        "x >= 0": lower < -_ROUNDING_BELOW_ZERO * np.clip(upper, 1e-200, _LARGEST_FORGIVEN),
        "x != 0": (lower <= 0) & (upper >= 0),
    }[curve.domain]
    if outside.any():
        box, element = np.argwhere(outside)[0]
        raise InvalidBoundsError(
            f"{origin} needs {curve.domain}, but element {element} of its operand is only known "
            f"to lie in [{lower[box, element]:.6g}, {upper[box, element]:.6g}]. Narrow the input "
            "bounds, use a tighter method, or keep the operand in range with clamp or safe_log."
        )


def interval(curve: SmoothCurve, lower: Array, upper: Array) -> Interval:
    """The least and greatest value on each interval: both are at an end or a turn."""
    lower, upper = _defined(curve, lower, upper)
    points = [lower, upper, *(np.clip(turn, lower, upper) for turn in curve.extrema(lower))]
    values = np.array([curve(point) for point in points])
    least = np.minimum(values.min(axis=0), _LARGEST)
    greatest = np.maximum(values.max(axis=0), -_LARGEST)
    charted = curve.is_charted(lower, upper)
    return (
        np.fmax(np.where(charted, least - curve.error(least), -np.inf), curve.image[0]),
        np.fmin(np.where(charted, greatest + curve.error(greatest), np.inf), curve.image[1]),
    )


def sandwich(curve: SmoothCurve, lower: Array, upper: Array, anchor: float = CENTRE) -> Sandwich:
    """Lines around the curve on `(boxes, size)` intervals."""
    lower, upper = lower[..., None], upper[..., None]
    box = Box.around(lower, upper)
    return Sandwich.of(
        box, lines(curve, lower, upper, anchor), interval(curve, lower, upper), anchor
    )


def lines(curve: SmoothCurve, lower: Array, upper: Array, anchor: float) -> tuple[Plane, Plane]:
    """The lines below and above the curve that are closest to it `anchor` of the way along.

    Where no line is known, its height is not finite.
    """
    centre = Box.around(lower, upper).centre
    lower, upper = _defined(curve, lower, upper)
    bent = np.zeros(lower.shape, dtype=np.bool_)
    for bend in curve.inflections(lower):
        bent |= (lower < bend) & (bend < upper)
    charted = curve.is_charted(lower, upper)
    touch = np.clip(lower * (1 - anchor) + upper * anchor, lower, upper)
    below, above = (
        _Arcs(curve, sign, lower, upper, centre, touch).line_above(bent, charted)
        for sign in (-1, 1)
    )
    return -below, above


def _defined(curve: SmoothCurve, lower: Array, upper: Array) -> Interval:
    if curve.domain == "x >= 0":
        return np.maximum(lower, 0.0), np.maximum(upper, 0.0)
    return lower, upper


@dataclass(frozen=True)
class _Arcs:
    """The graph of `sign * curve` over each interval. Heights are measured at `centre`."""

    curve: SmoothCurve
    sign: int
    lower: Array
    upper: Array
    centre: Array
    touch: Array
    """Where the line should be lowest."""

    def line_above(self, bent: BoolArray, charted: BoolArray) -> Plane:
        slope, height = self._chord_or_tangent()
        if (bent := bent & charted).any():
            arcs = self._chosen(bent)
            slope[bent] = arcs._envelope_slope()
            height[bent] = arcs._clearing_height(slope[bent])
        return Plane(slope[..., None], np.where(charted, height, np.inf))

    def _chosen(self, chosen: BoolArray) -> "_Arcs":
        ends = self.lower[chosen], self.upper[chosen], self.centre[chosen], self.touch[chosen]
        return _Arcs(self.curve, self.sign, *ends)

    def _height_through(self, x: Array, slope: Array, value: Array | None = None) -> Array:
        value = self.sign * self.curve(x) if value is None else value
        rise = slope * (x - self.centre)
        return value - rise + (2 * self.curve.error(value) + roundoff(0) * np.abs(rise))

    def _chord_or_tangent(self) -> tuple[Array, Array]:
        middle, radius = Box.around(self.lower, self.upper)
        tangent = self.sign * self.curve.derivative(self.touch)
        touching = (
            self._height_through(self.touch, tangent) + 2 * self.curve.error(tangent) * radius
        )
        left, right = self.sign * self.curve(self.lower), self.sign * self.curve(self.upper)
        resolved = np.abs(right - left) > 2**10 * self.curve.error(left)
        chord = np.where(resolved | (radius > 1e-8), (right - left) / (2 * radius), tangent)
        spanning = np.maximum(
            self._height_through(self.lower, chord, left),
            self._height_through(self.upper, chord, right),
        )
        concave = self.sign * self.curve.curvature(middle) < 0
        return np.where(concave, tangent, chord), np.where(concave, touching, spanning)

    def _envelope_slope(self) -> Array:
        """The slope of the highest chord over `touch`, among those between grid points."""
        before, after = _GRID * (self.touch - self.lower), _GRID * (self.upper - self.touch)
        left, right = (self.sign * self.curve(self.touch + step) for step in (-before, after))
        rates = (right[None] - left[:, None]) / (after[None] + before[:, None])
        heights = (left[:, None] + rates * before[:, None]).reshape(-1, len(self.touch))
        best = heights.argmax(axis=0), np.arange(len(self.touch))
        spans = (heights[best] > self.sign * self.curve(self.touch)) & (after[-1] > 1e-8)
        tangent = self.sign * self.curve.derivative(self.touch)
        return np.where(spans, rates.reshape(heights.shape)[best], tangent)

    def _clearing_height(self, slope: Array) -> Array:
        bends = (np.clip(x, self.lower, self.upper) for x in self.curve.inflections(self.lower))
        cuts = [self.lower, *bends, self.upper]
        height: Array = np.max([self._height_through(cut, slope) for cut in cuts], axis=0)
        for start, end in pairwise(cuts):
            bulges = (start < end) & (self.sign * self.curve.curvature(start / 2 + end / 2) < 0)
            if bulges.any():
                top = self._chosen(bulges)._concave_height(
                    slope[bulges], start[bulges], end[bulges]
                )
                height[bulges] = np.maximum(height[bulges], top)
        return height

    def _concave_height(self, slope: Array, start: Array, end: Array) -> Array:
        """Bisect for the point of this slope; its tangent bounds what is left of the bracket."""
        low, high = start, end
        widest = np.fmin((end - start).max(), 2.0**40)
        for _ in range(8 + int(np.log2(1 + widest))):
            middle = low / 2 + high / 2
            climbing = self.sign * self.curve.derivative(middle) > slope
            low, high = np.where(climbing, middle, low), np.where(climbing, high, middle)
        middle, radius = Box.around(low, high)
        tangent = self.sign * self.curve.derivative(middle)
        doubt = 2 * (self.curve.error(tangent) + self.curve.error(slope)) * (end - start)
        return self._height_through(middle, slope) + np.abs(tangent - slope) * radius + doubt
