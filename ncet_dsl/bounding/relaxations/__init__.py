"""The interval and the linear relaxation of each primitive.

Bounds are `(lower, upper)` pairs of `(boxes, size)` arrays, and may be infinite. Results include
all rounding, and intervals are never NaN. `step_interval` refuses an operand that leaves a curve's
domain, so give it the tightest bounds at hand, and call it before `relax`.
"""

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.intervals import affine_interval
from ncet_dsl.bounding.relaxations import piecewise, products, rowwise, smooth
from ncet_dsl.bounding.relaxations.base import Relaxation
from ncet_dsl.bounding.relaxations.maximum import MaxRelaxation
from ncet_dsl.bounding.relaxations.staircase import StaircaseRelaxation
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.steps import (
    Affine,
    Bilinear,
    Max,
    Nonlinear,
    Piecewise,
    Primitive,
    Rowwise,
    Smooth,
    Staircase,
)

__all__ = ["Relaxation", "relax", "step_interval"]


@np.errstate(all="ignore")
def step_interval(step: Primitive, origin: Origin, operands: Sequence[Interval]) -> Interval:
    """Bounds of a step from those of its operands. A constant's have one row."""
    match step:
        case Affine():
            return affine_interval(step, operands)
        case Piecewise():
            return piecewise.interval(step.curve, *operands[0])
        case Max():
            return step.evaluate(operands[0][0]), step.evaluate(operands[0][1])
        case Staircase():
            return step.curve.interval(*operands[0])
        case Smooth():
            smooth.check_domain(step.curve, origin, *operands[0])
            return smooth.interval(step.curve, *operands[0])
        case Bilinear():
            return products.interval(step, *operands)
        case Rowwise():
            return rowwise.interval(step, origin, operands[0])
        case _:
            assert_never(step)


@np.errstate(all="ignore")
def relax(
    step: Nonlinear,
    operands: Sequence[Interval],
    value: Interval,
    slacks: Sequence[Array],
    relative: float,
) -> Relaxation:
    """Linear bounds of a step that hold wherever its operands and its value are within bounds.

    Args:
        step: Any primitive but `Affine`.
        operands: The bounds of each operand.
        value: The bounds of the step itself. Only a staircase gains from them.
        slacks: What a backward pass owes for each unit of coefficient on each operand.
        relative: A limit on the relative rounding of any sum in a backward pass.
    """
    match step:
        case Piecewise() if step.curve.is_relu:
            return piecewise.ReluRelaxation(operands[0], slacks[0])
        case Piecewise():
            return piecewise.PiecewiseRelaxation(step.curve, operands[0], slacks[0], relative)
        case Max():
            return MaxRelaxation(step, operands[0], slacks[0], relative)
        case Staircase():
            return StaircaseRelaxation(step.curve, operands[0], value, slacks[0], relative)
        case Smooth():
            return smooth.SmoothRelaxation(step.curve, operands[0], slacks[0])
        case Bilinear():
            return products.ProductRelaxation(step, operands, slacks)
        case Rowwise():
            return rowwise.RowwiseRelaxation(step, operands[0], slacks[0])
        case _:
            assert_never(step)
