"""The slopes that piecewise-linear curves take within their operands' bounds."""

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.steps import Piecewise


def slopes_within(curve: PiecewiseCurve, operand: Interval) -> Array:
    """`(k + 1, units)`: the slope of each piece that meets the interval, and zero for the rest."""
    outer = np.full_like(curve.knots[:1], np.inf)
    starts, ends = np.vstack([-outer, curve.knots]), np.vstack([curve.knots, outer])
    return np.where((starts <= operand[1]) & (ends >= operand[0]), curve.slopes, 0.0)


def steepest_slope(step: Piecewise, operand: Interval) -> Array:
    """The largest absolute slope of each unit's curve over its interval."""
    return np.asarray(np.abs(slopes_within(step.curve, operand)).max(axis=0))
