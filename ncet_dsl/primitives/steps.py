"""The primitives. Each is one step of a program, and computes one flat vector.

A step names its operands by their positions in the program, their *slots*.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval
from ncet_dsl.numerics.backends import alike
from ncet_dsl.primitives.base import PrimitiveBase, midpoints, strictly_inside
from ncet_dsl.primitives.maps import LinearMap
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.rowwise import Rowwise as Rowwise
from ncet_dsl.primitives.smooth import SmoothCurve
from ncet_dsl.primitives.staircases import StaircaseCurve


@dataclass(frozen=True, eq=False)
class Source:
    """An input of the program."""

    size: int
    operands: tuple[int, ...] = ()

    has_exact_milp = True


@dataclass(frozen=True, eq=False)
class Affine(PrimitiveBase):
    """`sum(map @ operand) + offset`. With no operands it is a constant.

    Each coefficient is within `COEFFICIENT_ERROR` of the real one, relatively, and the offset is
    within `offset_error` of the real one. That error need not be small: it also stands for the
    rounding of a float32 execution. One slot may be an operand more than once.
    """

    operands: tuple[int, ...]
    maps: tuple[LinearMap, ...]
    offset: Array
    offset_error: Array

    has_exact_milp = True

    @property
    def size(self) -> int:
        return len(self.offset)

    @property
    def offset_allowance(self) -> Array:
        """`offset_error`, with room for the rounding of the sums that carry it into a bound."""
        return self.offset_error * (1 + 2.0**-10)

    def evaluate(self, *values: Array) -> Array:
        result = (alike(self.offset, values[0]) if values else self.offset)[None]
        for linear, value in zip(self.maps, values, strict=True):
            result = result + linear.apply(value)
        return result

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        return tuple(linear.apply_transposed(gradient) for linear in self.maps)

    def unstable(self, *bounds: Interval) -> BoolArray:
        boxes = bounds[0][0].shape[:-1] if bounds else ()
        return np.zeros((*boxes, self.size), dtype=np.bool_)

    def branch_points(self, operand: int, lower: Array, upper: Array) -> Array:
        return np.full(lower.shape, np.nan)


@dataclass(frozen=True, eq=False)
class Elementwise(PrimitiveBase):
    """A curve on each element of one operand."""

    operands: tuple[int]
    size: int
    curve: PiecewiseCurve | SmoothCurve | StaircaseCurve

    def evaluate(self, *values: Array) -> Array:
        return self.curve(values[0])

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        return (gradient * self.curve.derivative(values[0]),)

    def branch_points(self, operand: int, lower: Array, upper: Array) -> Array:
        return self.curve.branch_points(lower, upper)

    def select(self, units: IndexArray) -> Self:
        """The step on some of its elements."""
        return replace(self, size=len(units), curve=self.curve.select(units))


@dataclass(frozen=True, eq=False)
class Piecewise(Elementwise):
    """A continuous piecewise-linear curve on each element."""

    curve: PiecewiseCurve

    has_exact_milp = True

    def unstable(self, *bounds: Interval) -> BoolArray:
        return np.asarray(self.curve.kinks_within(*bounds[0]).any(axis=-2))


@dataclass(frozen=True, eq=False)
class Smooth(Elementwise):
    """A smooth curve on each element."""

    curve: SmoothCurve

    has_exact_milp = False

    def unstable(self, *bounds: Interval) -> BoolArray:
        return bounds[0][0] < bounds[0][1]


@dataclass(frozen=True, eq=False)
class Staircase(Elementwise):
    """A staircase on each element. Its `pull_back` is straight-through, and no true gradient."""

    curve: StaircaseCurve

    has_exact_milp = False

    def unstable(self, *bounds: Interval) -> BoolArray:
        least, greatest = self.curve.interval(*bounds[0])
        return least < greatest


@dataclass(frozen=True, eq=False)
class Max(PrimitiveBase):
    """Element `i` is the largest of `operand[groups[i]]`. A short group repeats a member."""

    operands: tuple[int]
    groups: IndexArray

    has_exact_milp = True

    @property
    def size(self) -> int:
        return len(self.groups)

    def evaluate(self, *values: Array) -> Array:
        return np.asarray(values[0][:, self.groups.T].max(axis=1))

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        batch, width = values[0].shape
        winners = self.groups[np.arange(self.size), values[0][:, self.groups].argmax(axis=2)]
        targets = winners + width * np.arange(batch)[:, None]
        summed = np.bincount(targets.ravel(), gradient.ravel(), batch * width)
        return (summed.astype(np.float64, copy=False).reshape(batch, width),)

    @cached_property
    def _is_first_mention(self) -> BoolArray:
        order = np.argsort(self.groups, axis=1, kind="stable")
        ranked = np.take_along_axis(self.groups, order, axis=1)
        first = np.empty(self.groups.shape, dtype=np.bool_)
        np.put_along_axis(first, order, np.diff(ranked, axis=1, prepend=-1) > 0, axis=1)
        return first

    def contenders(self, lower: Array, upper: Array) -> BoolArray:
        """`(..., size, members)`: the members that may be the largest. Repeats count once."""
        lower, upper = lower[..., self.groups], upper[..., self.groups]
        floor = lower.max(axis=-1, keepdims=True)
        # Of equal lower ends, only the one with the highest upper end can always win.
        leader = np.where(lower == floor, upper, -np.inf).argmax(axis=-1, keepdims=True)
        is_leader = leader == np.arange(self.groups.shape[1])
        return np.asarray(is_leader | (self._is_first_mention & (upper > floor)))

    def unstable(self, *bounds: Interval) -> BoolArray:
        return np.asarray(self.contenders(*bounds[0]).sum(axis=-1) > 1)

    def branch_points(self, operand: int, lower: Array, upper: Array) -> Array:
        """The middle of the range in which an element may either win or lose."""
        contends = self.contenders(lower, upper)
        contends &= contends.sum(axis=-1, keepdims=True) > 1
        lows, highs = lower[..., self.groups], upper[..., self.groups]
        runner_up = np.sort(np.where(contends, highs, -np.inf), axis=-1)[..., -2:-1]
        with np.errstate(invalid="ignore"):
            middles = lows.max(axis=-1, keepdims=True) / 2 + np.minimum(highs, runner_up) / 2
        middles = strictly_inside(middles, lows, highs)
        *boxes, group, member = np.nonzero(contends & ~np.isnan(middles))
        points = np.full(lower.shape, np.nan)
        points[(*boxes, self.groups[group, member])] = middles[(*boxes, group, member)]
        return points


@dataclass(frozen=True, eq=False)
class Bilinear(PrimitiveBase):
    """`count` matrix products, `(rows, inner) @ (inner, columns)`; elementwise if all are 1."""

    operands: tuple[int, int]
    count: int
    rows: int = 1
    inner: int = 1
    columns: int = 1

    has_exact_milp = False

    @property
    def size(self) -> int:
        return self.count * self.rows * self.columns

    def matrices(self, left: Array, right: Array) -> tuple[Array, Array]:
        """The operands as `(batch, count, rows, inner)` and `(batch, count, inner, columns)`."""
        return (
            left.reshape(-1, self.count, self.rows, self.inner),
            right.reshape(-1, self.count, self.inner, self.columns),
        )

    def terms(self) -> tuple[IndexArray, IndexArray]:
        """The element of each operand in each term. Runs of `inner` terms add up to one result."""
        count, row, column, inner = np.indices((self.count, self.rows, self.columns, self.inner))
        left = (count * self.rows + row) * self.inner + inner
        right = (count * self.inner + inner) * self.columns + column
        return left.ravel(), right.ravel()

    def evaluate(self, *values: Array) -> Array:
        left, right = self.matrices(*values)
        return (left @ right).reshape(-1, self.size)

    def pull_back(self, gradient: Array, *values: Array) -> tuple[Array, ...]:
        left, right = self.matrices(*values)
        shaped = gradient.reshape(-1, self.count, self.rows, self.columns)
        pulled = shaped @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ shaped
        return tuple(part.reshape(len(gradient), -1) for part in pulled)

    def unstable(self, *bounds: Interval) -> BoolArray:
        left, right = self.matrices(*(np.where(lower < upper, 1.0, 0.0) for lower, upper in bounds))
        return np.asarray(left @ right > 0).reshape(*bounds[0][0].shape[:-1], self.size)

    def branch_points(self, operand: int, lower: Array, upper: Array) -> Array:
        return midpoints(lower, upper)


Nonlinear: TypeAlias = Piecewise | Max | Staircase | Smooth | Bilinear | Rowwise
Primitive: TypeAlias = Affine | Nonlinear
Step: TypeAlias = Source | Primitive
