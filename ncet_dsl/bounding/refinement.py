"""Tightening the bounds of one slot by backward passes, in chunks."""

from collections.abc import Iterator

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.bounding.descent import Effort, descend
from ncet_dsl.bounding.enclosure import Enclosure, Objective
from ncet_dsl.bounding.intervals import Interval, meet
from ncet_dsl.bounding.memory import rows_per_chunk
from ncet_dsl.primitives.maps import Dense
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.steps import Affine

MOST_WORK = 2e11
"""A slot that would take more operations for one box keeps the bounds that it has."""

_CHEAP_WORK = 2e6


def undecided(curves: list[PiecewiseCurve] | None, lower: Array, upper: Array) -> BoolArray:
    """The units that straddle a knot of the curves; with None, all that are not constant."""
    if curves is None:
        return lower < upper
    straddling = np.zeros(lower.shape, dtype=bool)
    for curve in curves:
        for knot in curve.knots:
            straddling |= (lower < knot) & (knot < upper)
    return straddling


def refined(
    enclosure: Enclosure, slot: int, curves: list[PiecewiseCurve] | None, effort: Effort
) -> Interval:
    """The bounds of a slot, with its undecided units narrowed."""
    lower, upper = bounds = enclosure.interval(slot)
    wanted = undecided(curves, lower, upper)
    work = 2 * int(wanted.sum()) * enclosure.plan.work[slot]
    if not work or work * (1 + 2 * effort.iterations) > MOST_WORK * enclosure.boxes:
        return bounds
    if curves is None or work < _CHEAP_WORK:
        return _narrowed(enclosure, slot, bounds, np.hstack([wanted, wanted]), effort)
    # The end that is nearer to zero goes first: if it settles the unit, the other is not needed.
    top = upper < -lower
    bounds = _narrowed(enclosure, slot, bounds, np.hstack([wanted & top, wanted & ~top]), effort)
    wanted &= undecided(curves, *bounds)
    return _narrowed(enclosure, slot, bounds, np.hstack([wanted & ~top, wanted & top]), effort)


def _narrowed(
    enclosure: Enclosure, slot: int, bounds: Interval, wanted: BoolArray, effort: Effort
) -> Interval:
    """Bound the wanted ones of the units followed by their negatives, `(boxes, 2 * size)`."""
    size = wanted.shape[1] // 2
    found = np.full(wanted.shape, np.inf)
    for boxes, ends in _chunks(wanted, rows_per_chunk(enclosure.plan, slot, effort)):
        if effort.expired:
            break
        objective = _units(enclosure, slot, boxes, ends % size, np.where(ends < size, 1.0, -1.0))
        part = boxes if enclosure.boxes > 1 else None
        found[boxes[:, None], ends] = descend(enclosure, objective, part, effort).upper
    return meet(bounds, (-found[:, size:], found[:, :size]))


def _chunks(wanted: BoolArray, limit: int) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Boxes, and the `(boxes, rows)` ends to bound in each. Boxes of like counts go together."""
    counts = wanted.sum(axis=1)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ends = np.argsort(~wanted, axis=1, kind="stable")
    start = 0
    while start < len(order):
        most = int(counts[order[start]])
        boxes = order[start : start + max(1, limit // most)]
        for first in range(0, most, limit):
            yield boxes, ends[boxes, first : min(most, first + limit)]
        start += len(boxes)


def _units(
    enclosure: Enclosure, slot: int, boxes: IndexArray, units: IndexArray, signs: Array
) -> Objective:
    step, stop = enclosure.plan.steps[slot], enclosure.plan.stops[slot]
    owed = enclosure.slack(slot)[boxes[:, None], units]
    if isinstance(step, Affine) and len(step.maps) == 1:
        (linear,) = step.maps
        if isinstance(linear, Dense) and linear.matrix.shape == linear.shape:
            rows = linear.matrix[units]
            rows *= signs[:, :, None]
            return Objective({step.operands[0]: rows}, signs * step.offset[units] + owed, stop)
    weights = np.zeros((*units.shape, step.size))
    np.put_along_axis(weights, units[:, :, None], signs[:, :, None], axis=2)
    return Objective({slot: weights}, owed, stop)
