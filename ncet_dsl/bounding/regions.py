"""Sets of flat inputs, as the bounds see them: a box, and the maximum of a linear function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff

_BISECTIONS, _LEAST_MULTIPLIER = 24, 1e-12


def dot(coefficients: Array, vectors: Array) -> Array:
    """`(boxes, rows, size)` times `(boxes, size)`, giving `(boxes, rows)`."""
    return np.asarray((coefficients @ vectors[:, :, None])[:, :, 0])


@dataclass(frozen=True, eq=False)
class Region:
    """A batch of finite boxes, `(boxes, size)`. Subclasses are smaller sets within one box."""

    lower: Array
    upper: Array

    dear: ClassVar[bool] = False
    """Whether a maximum costs so much that units which are stable over the box are left alone."""

    @cached_property
    def _centre_and_radius(self) -> tuple[Array, Array]:
        centre = 0.5 * self.lower + 0.5 * self.upper
        error = roundoff(self.lower.shape[1]) * magnitude(self.lower, self.upper) + UNDERFLOW
        return centre, (self.upper - centre) + error

    def maximum(self, slopes: Array) -> Array:
        """An upper bound of `slopes . x` for `(boxes, rows, size)` slopes, rounding included."""
        centre, radius = self._centre_and_radius
        return dot(slopes, centre) + dot(np.abs(slopes), radius) + UNDERFLOW

    def maximizer(self, slopes: Array) -> Array:
        """Where the maximum is attained, nearly. It guides optimisation and proves nothing."""
        centre, radius = self._centre_and_radius
        return centre[:, None] + np.sign(slopes) * radius[:, None]

    def take(self, boxes: IndexArray) -> "Region":
        """Some of the boxes."""
        return Region(self.lower[boxes], self.upper[boxes])


@dataclass(frozen=True, eq=False)
class BallRegion(Region):
    """The points of each box that lie within `radius` of `centre`, in the L1 or the L2 norm."""

    centre: Array
    radius: Array
    norm: int

    def maximum(self, slopes: Array) -> Array:
        best = np.fmin(super().maximum(slopes), self._on_ball(slopes))
        if self._is_cut:
            # However the slopes are shared between the ball and the box, the sum is a bound.
            share = self._split(slopes)[0]
            parts = self._on_ball(share), super().maximum(slopes - share)
            best = np.fmin(best, sum(parts) + roundoff(2) * sum(map(np.abs, parts)))
        return best

    def _on_ball(self, slopes: Array) -> Array:
        sizes, relative = np.abs(slopes), roundoff(slopes.shape[2])
        dual = sizes.max(axis=2) if self.norm == 1 else _length(sizes)
        reach = (dual + UNDERFLOW) * self.radius[:, None] * (1 + relative)
        error = relative * dot(sizes, np.abs(self.centre)) + UNDERFLOW
        return dot(slopes, self.centre) + (reach + error)

    @cached_property
    def _is_cut(self) -> bool:
        room = np.minimum(self.centre - self.lower, self.upper - self.centre)
        return bool((room < 0.999 * self.radius[:, None]).any())

    def _split(self, slopes: Array) -> tuple[Array, Array]:
        """The ball's share of the slopes, and the best step: bisection on the ball's multiplier."""
        centre, sizes = self.centre[:, None], np.abs(slopes)
        room = np.where(slopes > 0, self.upper[:, None] - centre, centre - self.lower[:, None])
        radius = self.radius[:, None, None]
        high = sizes.max(axis=2, keepdims=True) if self.norm == 1 else _length(sizes)[:, :, None]
        low = _LEAST_MULTIPLIER * high

        def step(multiplier: Array) -> Array:
            if self.norm == 1:
                return np.where(sizes > multiplier, room, 0.0)
            return np.asarray(np.fmin(radius * sizes / multiplier, room * (sizes > 0)))

        for _ in range(_BISECTIONS):
            middle = np.sqrt(low) * np.sqrt(high)
            outside = np.linalg.norm(step(middle), self.norm, axis=2, keepdims=True) > radius
            low, high = np.where(outside, middle, low), np.where(outside, high, middle)
        moved = step(high)
        if self.norm == 1:
            last = step(low) - moved
            left = (radius - moved.sum(axis=2, keepdims=True)) / last.sum(axis=2, keepdims=True)
            return np.clip(slopes, -high, high), moved + np.fmin(left, 1.0) * last
        return np.sign(slopes) * np.fmin(sizes, high * moved / radius), moved

    def maximizer(self, slopes: Array) -> Array:
        sizes, radius = np.abs(slopes), self.radius[:, None, None]
        if self._is_cut:
            moved = self._split(slopes)[1]
        elif self.norm == 1:
            moved = radius * (sizes.argmax(axis=2, keepdims=True) == np.arange(sizes.shape[2]))
        else:
            moved = radius * sizes / (_length(sizes)[:, :, None] + UNDERFLOW)
        return np.asarray(self.centre[:, None] + np.sign(slopes) * moved)

    def take(self, boxes: IndexArray) -> "BallRegion":
        parts = self.lower, self.upper, self.centre, self.radius
        lower, upper, centre, radius = (part[boxes] for part in parts)
        return BallRegion(lower, upper, centre, radius, self.norm)


def _length(sizes: Array) -> Array:
    """The L2 norm of the last axis, scaled so that no square overflows or vanishes."""
    scale = sizes.max(axis=2, keepdims=True)
    scaled = sizes / np.where(scale > 0, scale, 1.0)
    return np.asarray(scale[:, :, 0] * np.linalg.norm(scaled, axis=2))


@dataclass(frozen=True, eq=False)
class ProductRegion(Region):
    """A region for each input, side by side."""

    parts: tuple[Region, ...]

    @classmethod
    def of(cls, parts: Sequence[Region]) -> Region:
        """The product of some regions: a plain box if they all are."""
        if len(parts) == 1:
            return parts[0]
        ends = np.hstack([part.lower for part in parts]), np.hstack([part.upper for part in parts])
        plain = all(type(part) is Region for part in parts)
        return Region(*ends) if plain else cls(*ends, tuple(parts))

    def _shares(self, slopes: Array) -> Iterator[tuple[Region, Array]]:
        ends = np.cumsum([part.lower.shape[1] for part in self.parts[:-1]])
        return zip(self.parts, np.split(slopes, ends, axis=2), strict=True)

    def maximum(self, slopes: Array) -> Array:
        terms = np.array([part.maximum(share) for part, share in self._shares(slopes)])
        return np.asarray(terms.sum(axis=0) + roundoff(len(terms)) * np.abs(terms).sum(axis=0))

    def maximizer(self, slopes: Array) -> Array:
        return np.concatenate([part.maximizer(share) for part, share in self._shares(slopes)], 2)

    def take(self, boxes: IndexArray) -> Region:
        return self.of([part.take(boxes) for part in self.parts])
