"""Sets of flat inputs, as the bounds see them: a box, and the maximum of a linear function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.numerics.backends import alike, namespace, on_host, products
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff

_BISECTIONS, _LEAST_MULTIPLIER = 24, 1e-12


def dot(coefficients: Array, vectors: Array) -> Array:
    """`(boxes, rows, size)` of any backend times `(boxes, size)`, as `(boxes, rows)` of NumPy."""
    if len(coefficients) == len(vectors) == 1 and isinstance(coefficients, np.ndarray):
        return products(coefficients[0], vectors[0])[None]
    return on_host(coefficients @ alike(vectors, coefficients)[:, :, None])[:, :, 0]


@dataclass(frozen=True, eq=False)
class Region:
    """A batch of finite boxes, `(boxes, size)`. Subclasses are smaller sets within one box.

    A box takes slopes of any backend, and the smaller sets only those of NumPy in float64.
    """

    lower: Array
    upper: Array

    is_box: ClassVar[bool] = True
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
        return dot(slopes, centre) + dot(abs(slopes), radius) + UNDERFLOW

    def maximizer(self, slopes: Array) -> Array:
        """Where the maximum is attained, nearly. It guides optimisation and proves nothing."""
        centre, radius = (alike(part, slopes)[:, None] for part in self._centre_and_radius)
        signs: Array = namespace(slopes).sign(slopes)
        return centre + signs * radius

    def take(self, boxes: IndexArray) -> "Region":
        """Some of the boxes."""
        return Region(self.lower[boxes], self.upper[boxes])

    def within(self, lower: Array, upper: Array) -> "Region":
        """The part of each set that lies in a smaller box."""
        return replace(self, lower=lower, upper=upper)

    def contains(self, points: Array) -> BoolArray:
        """Which of some `(batch, size)` points surely lie in the first set."""
        return np.asarray(((self.lower[0] <= points) & (points <= self.upper[0])).all(axis=1))

    def project(self, points: Array, room: float) -> Array:
        """Nearby points of the first set, which stay in a ball if rounded by a relative `room`."""
        return np.asarray(np.clip(points, self.lower[0], self.upper[0]))

    def balls(self) -> list[tuple[slice, "BallRegion"]]:
        """The balls that are larger than a point, each with its place in the flat input."""
        return []

    def tangents(self, points: Array) -> tuple[Array, Array]:
        """Cuts `slopes . x + offsets >= 0` that hold on the first set and touch it near each point.

        They are `(batch, cuts, size)` and `(batch, cuts)`, with one cut for each ball.
        """
        return np.empty((len(points), 0, points.shape[1])), np.empty((len(points), 0))

    def cuts(self, point: Array, direction: Array) -> Array:
        """Tangents as rows over `[x, 1]`: near a point, and where a direction leaves the set."""
        slopes, offsets = self.tangents(
            np.stack([point, self.maximizer(direction[None, None])[0, 0]])
        )
        return np.column_stack([slopes.reshape(-1, len(point)), offsets.ravel()])


@dataclass(frozen=True, eq=False)
class BallRegion(Region):
    """The points of each box that lie within `radius` of `centre`, in the L1 or the L2 norm."""

    centre: Array
    radius: Array
    norm: int

    is_box = False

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

    def balls(self) -> list[tuple[slice, "BallRegion"]]:
        return [(slice(0, self.lower.shape[1]), self)] if self.radius.any() else []

    def _distances(self, points: Array) -> Array:
        sizes = np.abs(points - self.centre[0])
        return np.asarray(sizes.sum(axis=1) if self.norm == 1 else _length(sizes[None])[0])

    def contains(self, points: Array) -> BoolArray:
        surely = self._distances(points) * (1 + roundoff(points.shape[1]))
        return np.asarray(super().contains(points) & (surely <= self.radius[0]))

    def project(self, points: Array, room: float) -> Array:
        centre, points = self.centre[0], super().project(points, room)
        lost = room * np.linalg.norm(magnitude(self.lower[0], self.upper[0]), self.norm)
        radius = max(self.radius[0] * (1 - 2 * roundoff(len(centre))) - lost, 0.0)
        sizes = np.abs(points - centre)
        if self.norm == 1:
            # The nearest point takes the same amount from every element.
            sums = np.cumsum(-np.sort(-sizes, axis=1), axis=1)
            amount = ((sums - radius) / np.arange(1, len(centre) + 1)).max(axis=1, initial=0.0)
            sizes = np.maximum(sizes - amount[:, None], 0.0)
        distances = np.linalg.norm(sizes, self.norm, axis=1, keepdims=True)
        moved = centre + np.sign(points - centre) * sizes * np.fmin(radius / distances, 1.0)
        outside = self._distances(points)[:, None] > radius
        return super().project(np.where(outside, moved, points), room)

    def tangents(self, points: Array) -> tuple[Array, Array]:
        away = points - self.centre[0]
        if self.norm == 2:
            away = np.nan_to_num(away / self._distances(points)[:, None])
        normals = (np.sign(away) if self.norm == 1 else away)[None]
        return -normals[0, :, None], self.take(np.arange(1))._on_ball(normals).T


def _length(sizes: Array) -> Array:
    """The L2 norm of the last axis, scaled so that no square overflows or vanishes."""
    scale = sizes.max(axis=2, keepdims=True)
    scaled = sizes / np.where(scale > 0, scale, 1.0)
    return np.asarray(scale[:, :, 0] * np.linalg.norm(scaled, axis=2))


@dataclass(frozen=True, eq=False)
class ProductRegion(Region):
    """A region for each input, side by side."""

    parts: tuple[Region, ...]

    is_box = False

    @classmethod
    def of(cls, parts: Sequence[Region]) -> Region:
        """The product of some regions: a plain box if they all are."""
        if len(parts) == 1:
            return parts[0]
        ends = np.hstack([part.lower for part in parts]), np.hstack([part.upper for part in parts])
        plain = all(part.is_box for part in parts)
        return Region(*ends) if plain else cls(*ends, tuple(parts))

    def _shares(self, slopes: Array) -> Iterator[tuple[Region, Array]]:
        ends = np.cumsum([part.lower.shape[1] for part in self.parts[:-1]])
        return zip(self.parts, np.split(slopes, ends, axis=-1), strict=True)

    def maximum(self, slopes: Array) -> Array:
        terms = np.array([part.maximum(share) for part, share in self._shares(slopes)])
        return np.asarray(terms.sum(axis=0) + roundoff(len(terms)) * np.abs(terms).sum(axis=0))

    def maximizer(self, slopes: Array) -> Array:
        return np.concatenate([part.maximizer(share) for part, share in self._shares(slopes)], 2)

    def take(self, boxes: IndexArray) -> Region:
        return self.of([part.take(boxes) for part in self.parts])

    def within(self, lower: Array, upper: Array) -> Region:
        ends = self._shares(np.stack([lower, upper]))
        return self.of([part.within(*own) for part, own in ends])

    def contains(self, points: Array) -> BoolArray:
        return np.asarray(np.all([part.contains(own) for part, own in self._shares(points)], 0))

    def project(self, points: Array, room: float) -> Array:
        return np.hstack([part.project(own, room) for part, own in self._shares(points)])

    def balls(self) -> list[tuple[slice, BallRegion]]:
        starts = np.cumsum([0, *(part.lower.shape[1] for part in self.parts)]).tolist()
        return [
            (slice(start + own.start, start + own.stop), ball)
            for start, part in zip(starts, self.parts, strict=False)
            for own, ball in part.balls()
        ]

    def tangents(self, points: Array) -> tuple[Array, Array]:
        cuts, start = [], 0
        for part, own in self._shares(points):
            slopes, offsets = part.tangents(own)
            after = points.shape[1] - start - own.shape[1]
            cuts.append((np.pad(slopes, ((0, 0), (0, 0), (start, after))), offsets))
            start += own.shape[1]
        slopes, offsets = (np.concatenate(side, axis=1) for side in zip(*cuts, strict=True))
        return slopes, offsets
