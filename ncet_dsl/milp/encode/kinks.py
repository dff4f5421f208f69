"""Where piecewise-linear curves bend within their operands' bounds."""

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval, SlotBounds
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.steps import Max, Piecewise, Step


def slopes_after(curve: PiecewiseCurve) -> Array:
    """`(k, units)`: the slope to the right of each knot, past any knots that coincide with it."""
    after = curve.slopes[1:].copy()
    for j in range(len(after) - 2, -1, -1):
        after[j] = np.where(curve.knots[j] == curve.knots[j + 1], after[j + 1], after[j])
    return after


def kinks_within(curve: PiecewiseCurve, operand: Interval) -> BoolArray:
    """`(k, units)`: the knots strictly inside the interval at which the slope changes."""
    first = np.diff(curve.knots, axis=0, prepend=-np.inf) > 0
    bends = first & (curve.slopes[:-1] != slopes_after(curve))
    return np.asarray(bends & (operand[0] < curve.knots) & (curve.knots < operand[1]))


def slopes_within(curve: PiecewiseCurve, operand: Interval) -> Array:
    """`(k + 1, units)`: the slope of each piece that meets the interval, and zero for the rest."""
    outer = np.full_like(curve.knots[:1], np.inf)
    starts, ends = np.vstack([-outer, curve.knots]), np.vstack([curve.knots, outer])
    return np.where((starts <= operand[1]) & (ends >= operand[0]), curve.slopes, 0.0)


def steepest_slope(step: Piecewise, operand: Interval) -> Array:
    """The largest absolute slope of each unit's curve over its interval."""
    return np.asarray(np.abs(slopes_within(step.curve, operand)).max(axis=0))


def candidates(step: Max, operand: Interval) -> BoolArray:
    """Which members of each group the intervals leave in the running. Repeats count once."""
    lower, upper = operand[0][step.groups], operand[1][step.groups]
    order = np.argsort(step.groups, axis=1, kind="stable")
    fresh = np.empty(step.groups.shape, dtype=np.bool_)
    ranked = np.take_along_axis(step.groups, order, axis=1)
    np.put_along_axis(fresh, order, np.diff(ranked, axis=1, prepend=-1) > 0, axis=1)
    floor = lower.max(axis=1, keepdims=True)
    kept = fresh & (upper > floor)
    kept[np.arange(step.size), np.where(lower == floor, upper, -np.inf).argmax(axis=1)] = True
    return np.asarray(kept)


def undecided(step: Step, bounds: SlotBounds) -> BoolArray:
    """The elements of a step that are not affine in its operands within their bounds."""
    if isinstance(step, Piecewise):
        return np.asarray(kinks_within(step.curve, bounds[step.operands[0]]).any(axis=0))
    if isinstance(step, Max):
        return np.asarray(candidates(step, bounds[step.operands[0]]).sum(axis=1) > 1)
    return np.zeros(step.size, dtype=np.bool_)
