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
    everywhere, is_stable = np.arange(step.size), ~step.unstable((lower, upper))
    if isinstance(step, Max):
        leader = step.groups[everywhere, step.contenders(lower, upper).argmax(axis=1)]
        return Units(is_stable, leader, np.ones(step.size), np.zeros(step.size))
    knots, slopes, *anchors = (
        np.broadcast_to(table, (len(table), step.size))
        for table in (step.curve.knots, step.curve.slopes, *step.curve.anchors)
    )
    # A unit that cannot leave a knot takes the piece to its left: for a ReLU, the constant one.
    piece = ((knots <= lower) & (knots < upper)).sum(axis=0)
    slope, x0, y0 = (table[piece, everywhere] for table in (slopes, *anchors))
    return Units(is_stable, everywhere, slope, y0 - slope * x0)
