"""Staircases: elementwise functions that never fall, and rise in jumps of 1 between whole numbers.

The value that a staircase takes on a flat stretch is a *level*. Calling it on the point of a jump
tells which side the jump belongs to. No call rounds, so the value at a float is the real one.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.primitives.base import strictly_inside

_LARGEST_LEVEL = 2.0**51
"""Beyond it, float64 cannot hold the halves at which `round` jumps."""
_THINNEST_SLICE = 2.0**-20
"""A range of values on a filled jump is not split once it is this short."""


class Jump(NamedTuple):
    """A split: `x <= point` and `y <= below`, or else `x >= point` and `y >= above`."""

    point: Array
    below: Array
    above: Array


class StaircaseCurve(ABC):
    """A staircase with at most three levels, or with evenly spaced jumps."""

    @abstractmethod
    def __call__(self, x: Array) -> Array:
        """The value at `x`."""

    @abstractmethod
    def jump_to(self, level: Array) -> Array:
        """Where the staircase rises to `level` from the level below. It is infinite for none."""

    @property
    def key(self) -> Hashable:
        """Equal for staircases that are the same function."""
        return type(self)

    def derivative(self, x: Array) -> Array:
        """The straight-through slope, which tells an attack where the next level lies."""
        return np.ones_like(x)

    def select(self, units: IndexArray) -> Self:
        """The staircases of some of the units."""
        return self

    def interval(self, lower: Array, upper: Array) -> Interval:
        """The least and the greatest value on each interval."""
        return self(lower), self(upper)

    def values_within(self, operand: Interval, value: Interval) -> Interval:
        """The least and the greatest value that agree with the bounds of both operand and value."""
        least, greatest = self.interval(*operand)
        return np.fmax(least, np.ceil(value[0])), np.fmin(greatest, np.floor(value[1]))

    def open_jump(self, operand: Interval, value: Interval) -> Jump:
        """The middle one of the jumps that the bounds leave open, or NaN where they leave none."""
        least, greatest = self.values_within(operand, value)
        with np.errstate(invalid="ignore"):
            below = np.floor(least / 2 + greatest / 2)
        below = np.where((least < greatest) & (np.abs(below) < _LARGEST_LEVEL), below, np.nan)
        return Jump(np.where(np.isnan(below), np.nan, self.jump_to(below + 1)), below, below + 1)

    def branch_points(self, lower: Array, upper: Array) -> Array:
        """The middle one of the jumps strictly inside each interval, or NaN if there is none."""
        inner = np.nextafter(lower, np.inf), np.nextafter(upper, -np.inf)
        return strictly_inside(self.open_jump(inner, self.interval(*inner)).point, lower, upper)


class Floor(StaircaseCurve):
    def __call__(self, x: Array) -> Array:
        return np.floor(x)

    def jump_to(self, level: Array) -> Array:
        return level


class Ceil(StaircaseCurve):
    def __call__(self, x: Array) -> Array:
        return np.ceil(x)

    def jump_to(self, level: Array) -> Array:
        return level - 1


class Round(StaircaseCurve):
    """To the nearest whole number, and from a half to the even one."""

    def __call__(self, x: Array) -> Array:
        return np.rint(x)

    def jump_to(self, level: Array) -> Array:
        return level - 0.5


@dataclass(frozen=True)
class Sign(StaircaseCurve):
    """-1 below `-gap`, 1 above `gap`, and 0 between. Without a gap, both jumps are at 0."""

    gap: float = 0.0

    @property
    def key(self) -> Hashable:
        return self

    def __call__(self, x: Array) -> Array:
        return np.where(np.abs(x) <= self.gap, 0.0, np.sign(x))

    def jump_to(self, level: Array) -> Array:
        jump = np.where(level > 0, self.gap, -self.gap)
        return np.where(level < 0, -np.inf, np.where(level > 1, np.inf, jump))


@dataclass(frozen=True, eq=False)
class Threshold(StaircaseCurve):
    """0 below the threshold, `at_jump` on it and 1 above. There is one, or one for each unit."""

    threshold: Array
    at_jump: float

    @property
    def key(self) -> Hashable:
        return type(self), self.threshold.tobytes(), self.at_jump

    def __call__(self, x: Array) -> Array:
        return np.where(x == self.threshold, self.at_jump, x > self.threshold)

    def jump_to(self, level: Array) -> Array:
        return np.where(level <= 0, -np.inf, np.where(level > 1, np.inf, self.threshold))

    def select(self, units: IndexArray) -> Self:
        return self if self.threshold.size == 1 else replace(self, threshold=self.threshold[units])


class FilledThreshold(Threshold):
    """The slope of `max(x, threshold)`. Bounds cover every value from 0 to 1 on the threshold.

    Those are the subgradients at the kink. `at_jump` is only the one that evaluation picks.
    """

    def interval(self, lower: Array, upper: Array) -> Interval:
        return np.heaviside(lower - self.threshold, 0.0), np.heaviside(upper - self.threshold, 1.0)

    def values_within(self, operand: Interval, value: Interval) -> Interval:
        least, greatest = self.interval(*operand)
        return np.fmax(least, value[0]), np.fmin(greatest, value[1])

    def open_jump(self, operand: Interval, value: Interval) -> Jump:
        """Splits off the lower level, then the upper one, and then halves the jump itself."""
        least, greatest = self.values_within(operand, value)
        has_lower = (operand[0] < self.threshold) & (least == 0)
        has_upper = (operand[1] > self.threshold) & (greatest == 1)
        cut = np.where(has_lower, 0.0, np.where(has_upper, 1.0, least / 2 + greatest / 2))
        cut = np.where(greatest - least > _THINNEST_SLICE, cut, np.nan)
        return Jump(np.where(np.isnan(cut), np.nan, self.threshold), cut, cut)
