"""Bounds of the steps that have no exact MILP: Smooth, Bilinear and Rowwise.

Bounds are `(lower, upper)` pairs of `(boxes, size)` arrays, and may be infinite. Results include
all rounding and are never NaN. `interval` refuses an operand that leaves a curve's domain, so
give it the tightest operand bounds at hand, and call it before `relax`.
"""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.nonlinear import curves, normalization, products, softmax
from ncet_dsl.bounding.nonlinear.planes import Box, Interval, Plane, Sandwich
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.steps import Bilinear, Rowwise, Smooth

Nonlinear: TypeAlias = Smooth | Bilinear | Rowwise

MOST_ROW_SLOPES = 2**23
"""A rowwise step whose size times width is larger is relaxed to its interval."""


class Relaxation(Protocol):
    """Linear bounds of a step in terms of its operands."""

    def backward(self, coefficients: Array) -> tuple[tuple[Array, ...], Array]:
        """Operand coefficients and a `(boxes, rows)` offset that bound `coefficients . value`.

        The bound is an upper one, and `coefficients` is `(boxes, rows, size)`.
        """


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
            return products.ProductRelaxation(step, *operand_bounds)
        if isinstance(step, Smooth):
            return curves.relax(step.curve, *operand_bounds[0])
        return relax_rows(step, operand_bounds[0])


def relax_rows(step: Rowwise, bounds: Interval) -> Sandwich:
    """A plane above and a plane below each element of a rowwise step."""
    rows = _rows(step, bounds)
    box, limits = Box.around(*rows), _row_interval(step, rows)
    if step.size * step.width > MOST_ROW_SLOPES:
        flat = [end.reshape(-1, step.size, 1) for end in (*rows, *limits)]
        unknown = Plane(np.zeros((*flat[0].shape, 1)), np.full(flat[0].shape, np.nan))
        return Sandwich(Box.around(*flat[:2]), unknown, unknown, (flat[2], flat[3]))
    if step.kind == "normalize":
        return Sandwich(box, *normalization.planes(step.eps, box), limits)
    return Sandwich(box, *softmax.planes(step.kind, box, *rows), limits)


def _rows(step: Rowwise, bounds: Interval) -> Interval:
    shape = (-1, step.size // step.width, step.width)
    return bounds[0].reshape(shape), bounds[1].reshape(shape)


def _row_interval(step: Rowwise, rows: Interval) -> Interval:
    if step.kind == "normalize":
        return normalization.interval(step.eps, *rows)
    return softmax.interval(step.kind, *rows)
