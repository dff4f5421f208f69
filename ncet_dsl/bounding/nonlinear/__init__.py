"""Bounds of the steps that have no exact MILP: Smooth, Bilinear and Rowwise.

Bounds are `(lower, upper)` pairs of `(boxes, size)` arrays, and may be infinite. Results include
all rounding and are never NaN. `interval` refuses an operand that leaves a curve's domain, so
give it the tightest operand bounds at hand, and call it before `relax`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Protocol, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.nonlinear import curves, normalization, products, softmax
from ncet_dsl.bounding.nonlinear.blending import ANCHORS, Blend
from ncet_dsl.bounding.nonlinear.planes import CENTRE, Box, Interval, Plane, Sandwich
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.steps import Bilinear, Rowwise, Smooth

Nonlinear: TypeAlias = Smooth | Bilinear | Rowwise

MOST_ROW_SLOPES = 2**23
"""A rowwise step whose size times width is larger is relaxed to its interval."""


class Relaxation(Protocol):
    """Linear bounds of a step in terms of its operands. Coefficients are `(boxes, rows, size)`."""

    alpha: Array | None
    """CROWN's choice, `(boxes, 1, n)`, of numbers that may each be from 0 to 1; or None."""

    def backward(
        self, coefficients: Array, alpha: Array | None = None
    ) -> tuple[tuple[Array, ...], Array]:
        """Operand coefficients and a `(boxes, rows)` offset above `coefficients . value`."""

    def forward(
        self, coefficients: Array, alpha: Array | None, *points: Array
    ) -> tuple[Array, Array | None]:
        """The relaxed value at the operands' points, and the bound's gradient in `alpha`."""

    def take(self, boxes: IndexArray) -> "Relaxation":
        """The relaxation on some of the boxes."""


def interval(step: Nonlinear, origin: Origin, operand_bounds: Sequence[Interval]) -> Interval:
    """Bounds of the step's value."""
    with np.errstate(all="ignore"):
        if isinstance(step, Bilinear):
            return products.interval(step, *operand_bounds)
        if isinstance(step, Smooth):
            curves.check_domain(step.curve, origin, *operand_bounds[0])
            return curves.interval(step.curve, *operand_bounds[0])
        rows = _rows(step, operand_bounds[0])
        if step.kind == "normalize":
            normalization.check_domain(step.eps, origin, *rows)
        lower, upper = _row_interval(step, rows)
        return lower.reshape(-1, step.size), upper.reshape(-1, step.size)


def relax(step: Nonlinear, operand_bounds: Sequence[Interval]) -> Relaxation:
    """Linear bounds of the step that hold within the operands' bounds."""
    with np.errstate(all="ignore"):
        if isinstance(step, Bilinear):
            return products.ProductRelaxation.within(step, *operand_bounds)
        if isinstance(step, Smooth):
            return Blend(partial(curves.relax, step.curve, *operand_bounds[0]))
        small = len(ANCHORS) * step.size * step.width <= MOST_ROW_SLOPES
        anchored = partial(relax_rows, step, operand_bounds[0])
        return Blend(anchored, tunable=small and step.kind != "normalize")


def relax_rows(step: Rowwise, bounds: Interval, anchor: float = CENTRE) -> Sandwich:
    """A plane above and a plane below each element of a rowwise step."""
    rows = _rows(step, bounds)
    box, limits = Box.around(*rows), _row_interval(step, rows)
    if step.size * step.width > MOST_ROW_SLOPES:
        flat = [end.reshape(-1, step.size, 1) for end in (*rows, *limits)]
        unknown = Plane(np.zeros((*flat[0].shape, 1)), np.full(flat[0].shape, np.nan))
        return Sandwich.of(Box.around(*flat[:2]), (unknown, unknown), (flat[2], flat[3]), anchor)
    if step.kind == "normalize":
        return Sandwich.of(box, normalization.planes(step.eps, box), limits, anchor)
    return Sandwich.of(box, softmax.planes(step.kind, box, *rows, anchor), limits, anchor)


def _rows(step: Rowwise, bounds: Interval) -> Interval:
    shape = (-1, step.size // step.width, step.width)
    return bounds[0].reshape(shape), bounds[1].reshape(shape)


def _row_interval(step: Rowwise, rows: Interval) -> Interval:
    if step.kind == "normalize":
        return normalization.interval(step.eps, *rows)
    return softmax.interval(step.kind, *rows)
