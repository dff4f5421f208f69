"""Which units of an activation or a maximum are affine within given bounds."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.primitives.steps import Max, Piecewise


@dataclass(frozen=True)
class Units:
    """Where `is_stable`, unit `i` is `slope[i] * operand[source[i]] + shift[i]`. All are flat."""

    is_stable: BoolArray
    source: IndexArray
    slope: Array
    shift: Array

    @property
    def is_constant(self) -> BoolArray:
        """The stable units that do not follow their operand."""
        return np.asarray(self.is_stable & (self.slope == 0))


def units_of(step: Piecewise | Max, lower: Array, upper: Array) -> Units:
    """The units of a step whose operand stays within `lower` and `upper`."""
    everywhere = np.arange(step.size)
    if isinstance(step, Max):
        # Of equal lower ends, only the one with the highest upper end can always win.
        floors = lower[step.groups]
        is_highest = floors == floors.max(axis=1, keepdims=True)
        best = np.where(is_highest, upper[step.groups], -np.inf).argmax(axis=1)
        leader = step.groups[everywhere, best]
        is_rival = (step.groups != leader[:, None]) & (upper[step.groups] > lower[leader, None])
        return Units(~is_rival.any(axis=1), leader, np.ones(step.size), np.zeros(step.size))
    knots, slopes, *anchors = (
        np.broadcast_to(table, (len(table), step.size))
        for table in (step.curve.knots, step.curve.slopes, *step.curve.anchors)
    )
    is_bend = (slopes[:-1] != slopes[1:]) & (lower < knots) & (knots < upper)
    # A unit that cannot leave a knot takes the piece to its left: for a ReLU, the constant one.
    piece = ((knots <= lower) & (knots < upper)).sum(axis=0)
    slope, x0, y0 = (table[piece, everywhere] for table in (slopes, *anchors))
    return Units(~is_bend.any(axis=0), everywhere, slope, y0 - slope * x0)
