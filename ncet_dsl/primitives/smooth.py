"""What a smooth elementwise curve declares of its geometry, so that one routine relaxes all."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import inf
from typing import Literal, Self, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.numerics.rounding import UNDERFLOW, UNIT_ROUNDOFF
from ncet_dsl.primitives.base import strictly_inside

Domain: TypeAlias = Literal["x real", "x > 0", "x >= 0", "x != 0"]
Points: TypeAlias = Sequence[float | Array]

_CELLS = 8
"""The equal parts of an interval over which a curve's bending is measured, to choose a split."""


class SmoothCurve(ABC):
    """A continuous function of one variable, differentiable between its inflections."""

    image: tuple[float, float] = (-inf, inf)
    """Limits that no value passes."""
    turns: tuple[float, ...] = ()
    """Where the curve has a local minimum or maximum."""
    bends: tuple[float, ...] = ()
    """The inflections and kinks, in increasing order."""
    error_floor: float = 0.0
    """Results smaller than this are only as accurate as one of this size."""

    @abstractmethod
    def __call__(self, x: Array) -> Array:
        """The value at `x`."""

    @abstractmethod
    def derivative(self, x: Array) -> Array:
        """The slope at `x`."""

    @abstractmethod
    def curvature(self, x: Array) -> Array:
        """Positive where the curve is convex and negative where it is concave."""

    @property
    def domain(self) -> Domain:
        """Where the curve is defined."""
        return "x real"

    def extrema(self, lower: Array) -> Points:
        """Points that include the highest and lowest turn of an interval from `lower`."""
        return self.turns

    def inflections(self, lower: Array) -> Points:
        """Increasing points that include every bend of a charted interval from `lower`."""
        return self.bends

    def is_charted(self, lower: Array, upper: Array) -> BoolArray:
        """Whether the curve's declared geometry describes the whole interval."""
        return np.ones(lower.shape, dtype=np.bool_)

    def select(self, units: IndexArray) -> Self:
        """The curves of some of the units, which all have the same one."""
        return self

    def branch_points(self, lower: Array, upper: Array) -> Array:
        """The point of each interval with as much bending on one side as on the other.

        A relaxation's gap grows as the square of the integral of `sqrt(|f''|)`, so this halves
        that integral: the middle for a parabola, and a point near the knee for a wide sigmoid.
        """
        with np.errstate(all="ignore"):
            shares = np.linspace(0.0, 1.0, _CELLS + 1).reshape(-1, *[1] * lower.ndim)
            bending = np.sqrt(np.abs(np.diff(self(lower + shares * (upper - lower)), 2, axis=0)))
            passed = bending.cumsum(axis=0)
            below_half = np.clip((passed[-1] / 2 - passed + bending) / (bending + UNDERFLOW), 0, 1)
            share = (0.5 + below_half.sum(axis=0)) / _CELLS
            share = np.where(np.isfinite(share) & (passed[-1] > 0), share, 0.5)
            return strictly_inside(lower * (1 - share) + upper * share, lower, upper)

    def error(self, result: Array) -> Array:
        """How far a computed value or slope may be from the real one."""
        return 32 * UNIT_ROUNDOFF * (np.abs(result) + self.error_floor) + UNDERFLOW
