"""A Lipschitz constant in the 2-norm, from the product of each step's own.

On a wide box it is often far below what relaxing the Jacobian gives, which adds absolute values.
"""

from math import inf, sqrt
from typing import assert_never

import numpy as np

from ncet_dsl.arrays import Array, Interval, SlotBounds
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import Dense, LinearMap
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.smooth import SmoothCurve
from ncet_dsl.primitives.steps import (
    Affine,
    Bilinear,
    Max,
    Piecewise,
    Primitive,
    Rowwise,
    Smooth,
    Source,
    Staircase,
)

_SVD_COST = 30
"""About how many multiplications a decomposition takes, for each one in `matrix @ matrix.T`."""
_FREE_WORK = 5e8
"""A decomposition that takes some hundredths of a second is made even when time is up."""


def spectral_bound(program: Program, bounds: SlotBounds, deadline: Deadline) -> float:
    """A limit on the outputs' change over the inputs', both in the 2-norm. It may be infinite."""
    gains: list[float] = []
    for step in program.steps:
        if isinstance(step, Source):
            gains.append(1.0)
            continue
        own = _constants(step, [bounds[operand] for operand in step.operands], deadline)
        terms = [c * gains[k] for c, k in zip(own, step.operands, strict=True) if c and gains[k]]
        gains.append(sum(terms) * (1 + roundoff(len(terms))))
    return gains[program.output]


def _constants(step: Primitive, operands: list[Interval], deadline: Deadline) -> list[float]:
    """The step's Lipschitz constant in each operand."""
    match step:
        case Affine():
            return [_spectral_norm(linear, deadline) for linear in step.maps]
        case Piecewise():
            return [float(step.curve.steepest_slope(*operands[0]).max())]
        case Smooth():
            return [_steepest(step.curve, *operands[0])]
        case Max():
            return [sqrt(np.bincount(step.groups.ravel()).max())]
        case Staircase():
            return [inf if step.unstable(*operands).any() else 0.0]
        case Rowwise():
            return [0.5 if step.kind == "softmax" else inf]
        case Bilinear():
            return [inf, inf]
        case _:
            assert_never(step)


def _spectral_norm(linear: LinearMap, deadline: Deadline) -> float:
    rows, columns = linear.shape
    if isinstance(linear, Dense):
        matrix = linear.matrix
        work = _SVD_COST * matrix.size * min(matrix.shape)
        if work < _FREE_WORK or deadline.affords(work):
            # The decomposition is backward stable, and so errs relatively to the largest value.
            return float(np.linalg.norm(matrix, 2)) * (1 + roundoff(matrix.size))
    by_row = linear.absolute.apply(np.ones((1, columns))).max()
    by_column = linear.absolute.apply_transposed(np.ones((1, rows))).max()
    return sqrt(by_row) * sqrt(by_column) * (1 + roundoff(rows + columns))


@np.errstate(all="ignore")
def _steepest(curve: SmoothCurve, lower: Array, upper: Array) -> float:
    """The slope is monotone between inflections, so it is steepest at one of them or at an end."""
    bends = [np.clip(bend, lower, upper) for bend in curve.inflections(lower)]
    sides = [np.nextafter(bend, end) for bend in bends for end in (lower, upper)]  # for a kink
    slopes = np.abs([curve.derivative(x) for x in (lower, upper, *sides)])
    steepest = np.where(curve.is_charted(lower, upper), slopes + curve.error(slopes), inf).max()
    return inf if np.isnan(steepest) else float(steepest)
